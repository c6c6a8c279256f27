//go:build guest

package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestGuestREADMEAttachesAndFormatsADisk(t *testing.T) {
	if os.Getenv("LAB") == "" {
		t.Fatal(`this test attaches a kernel device, and this is not the guest; run "make test-guest"`)
	}
	script := []string{`sudo() { "$@"; }`, `trap 'cat printed >&3' EXIT`, "exec 3>&1 >printed"}
	for _, command := range readme(t)["Use"] {
		script = append(script, command)
		if strings.HasSuffix(command, "&") { // a reader waits for the URL
			script = append(script, "until grep -q :// printed; do kill -0 $!; sleep 0.1; done")
		}
	}
	script = append(script, "wait $!", "iserctl list --json", "e2fsck -fn disk.img")

	r := harness.NewWithProgram(t, "bash")
	r.Env = []string{"PATH=" + filepath.Dir(os.Getenv("ISERCTL_TEST_BINARY")) + ":" + os.Getenv("PATH")}
	out := r.Must("-ec", strings.Join(script, "\n"))
	if !strings.Contains(out.Stderr, "PI type 1 is on") || !regexp.MustCompile(`(?m)^\[\]$`).MatchString(out.Stdout) {
		t.Errorf("the disk had no PI, or is still attached:\n%s%s", out.Stdout, out.Stderr)
	}
}
