package crc

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestHeavyArm64UnderQEMU(t *testing.T) {
	if _, err := exec.LookPath("qemu-aarch64"); err != nil {
		t.Skip("qemu-aarch64 is missing; Debian has it in qemu-user")
	}
	// This makes go test's cache notice a change in the files that only arm64 builds.
	if _, err := os.ReadDir("."); err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(t.TempDir(), "arm64.test")
	execute(t, "GOARCH=arm64", "CGO_ENABLED=0", "go", "test", "-c", "-o", binary)

	t.Run("PMULL has the properties", func(t *testing.T) {
		out := execute(t, "qemu-aarch64", "-cpu", "neoverse-n1", binary, "-test.v")
		if !strings.Contains(out, "--- PASS: TestEveryBitOfABlockHasItsWeight/kernel1") {
			t.Errorf("the vector kernel was not tested:\n%s", out)
		}
	})
	for setting, want := range map[string]bool{"on": true, "off": false} {
		t.Run("the choice follows cpu.pmull="+setting, func(t *testing.T) {
			// QEMU names each function as it first runs code from it.
			log := filepath.Join(t.TempDir(), "qemu.log")
			execute(t, "GODEBUG=cpu.pmull="+setting, "qemu-aarch64", "-cpu", "neoverse-n1", "-d", "in_asm", "-D", log,
				binary, "-test.run", "TestChosenKernelIsRight")
			ran, err := os.ReadFile(log)
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range []string{"crc.sumPMULL", "crc.copyPMULL"} {
				if got := bytes.Contains(ran, []byte(name)); got != want {
					t.Errorf("%s ran: %v, want %v", name, got, want)
				}
			}
		})
	}
}

// execute runs a command, which variables may precede, and returns its output.
func execute(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "env", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}
