package packaging

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// The page's "sh" blocks run as one script, and its "text" blocks are among what that prints.
func TestTheBackupGuideCopiesRestoresAndRepairs(t *testing.T) {
	t.Parallel()
	harness.Need(t, "qemu-img")
	harness.Need(t, "nbdcopy")
	const size, written = 16 << 20, 256 << 10
	r := harness.New(t)
	target, data := r.StartTarget(harness.DefaultFormat, size), harness.Random(1, written)
	a := r.LoginSocket(target.URL)
	a.Open().Write(0, data)
	a.Logout()

	m := newMachine(t)
	binary, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", target.PID()))
	check(t, err)
	m.rig.Env = append(m.rig.Env, "BINARY="+binary, "URL="+target.URL, "IMAGE="+target.File)
	script := []string{`iserctl() { "$BINARY" "$@"; }`, `trap 'iserctl logout --all' EXIT`, "exec 2>&1"}
	var want []string
	for _, block := range fencedBlock.FindAllStringSubmatch(readFile(t, "../../docs/backups.md"), -1) {
		if block[1] == "text" {
			want = append(want, block[2])
			continue
		}
		for line := range strings.Lines(block[2]) {
			command, comment, _ := strings.Cut(strings.TrimSpace(line), " # ")
			switch {
			case strings.HasPrefix(command, "url="):
				command = "url=$URL"
			case strings.Contains(command, "convert -n"): // there is something to restore
				script = append(script, `yes | dd of="$IMAGE" bs=64K seek=3 count=2 iflag=fullblock conv=notrunc`)
			case comment == "fails":
				script = append(script, `yes | dd of="$IMAGE" bs=64K seek=1 count=1 iflag=fullblock conv=notrunc`)
				command = "! " + command
			}
			script = append(script, command)
		}
	}
	out := m.run(script...)
	for _, words := range want {
		if !strings.Contains(out, words) {
			t.Errorf("the guide's commands did not print %q:\n%s", words, out)
		}
	}
	data = append(data, make([]byte, size-written)...)
	for _, path := range []string{m.home + "/backup.img", m.home + "/second.img", target.File} {
		var stat syscall.Stat_t
		check(t, syscall.Stat(path, &stat))
		if !bytes.Equal([]byte(readFile(t, path)), data) || stat.Blocks*512 > size/4 {
			t.Errorf("%s has other data, or takes %d bytes", path, stat.Blocks*512)
		}
	}
}
