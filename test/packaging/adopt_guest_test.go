//go:build guest

package packaging

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A link to a loop device stands for the logical volume.
func TestGuestAdoptionPageProtectsAnImageAndADevice(t *testing.T) {
	if os.Getenv("LAB") == "" {
		t.Fatal(`this test attaches a kernel device, and this is not the guest; run "make test-guest"`)
	}
	script := []string{
		"head -c 1M /dev/urandom | tee volume > data.img", "truncate -s 4M data.img",
		"modprobe loop", "loop=$(losetup --find --show volume)", "mkdir -p /dev/vg0", "ln -s $loop /dev/vg0/data",
		`trap 'losetup --detach $loop; rm -rf /dev/vg0 /var/lib/iserctl/luns' EXIT`,
		`sleep() { kill -0 $! || { cat target.log >&2; exit 1; }; command sleep 0.1; }`,
	}
	for _, block := range fencedBlock.FindAllStringSubmatch(readFile(t, "../../docs/adopt.md"), -1) {
		script = append(script, block[2], "kill $!", "wait $!", "rm url.txt target.log")
	}
	r := harness.NewWithProgram(t, "bash")
	r.Env = []string{"PATH=" + filepath.Dir(os.Getenv("ISERCTL_TEST_BINARY")) + ":" + os.Getenv("PATH")}
	if out := r.Must("-ec", strings.Join(script, "\n")); strings.Count(out.Stdout, "; 2048 tuples made") != 2 {
		t.Errorf("the page's commands printed:\n%s%s", out.Stdout, out.Stderr)
	}
}
