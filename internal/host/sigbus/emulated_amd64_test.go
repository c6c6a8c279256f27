package sigbus

import (
	"bytes"
	"os"
	"os/exec"
	"testing"
)

func TestHeavyArm64UnderQEMU(t *testing.T) {
	if _, err := exec.LookPath("qemu-aarch64"); err != nil {
		t.Skip("qemu-aarch64 is missing; Debian has it in qemu-user")
	}
	cmd := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-v", "-exec", "qemu-aarch64")
	cmd.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: TestAPage")) {
		t.Errorf("%v:\n%s", err, out)
	}
}
