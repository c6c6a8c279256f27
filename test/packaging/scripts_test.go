package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// standIn notes how it was called. As iserctl and systemctl it lists a disk if $ATTACHED is set.
const standIn = `#!/bin/sh
case "${0##*/} $1" in
'iserctl list' | 'systemctl list-units') [ -n "$ATTACHED" ] && echo /dev/nbd7 ;;
*) echo "${0##*/} $*" >>"${0%/*}/calls" ;;
esac
`

// The scripts run in a mount namespace whose /run looks as if systemd were running.
func TestPackageScriptsOnlyEverReload(t *testing.T) {
	if err := exec.Command("unshare", "--map-root-user", "--mount", "true").Run(); err != nil {
		t.Skipf("this user gets no mount namespace: %v", err)
	}
	const load = "systemctl daemon-reload\nmodprobe --quiet nbd\n"
	for _, tc := range []struct{ name, scripts, attached, calls, says string }{
		{"dpkg installs", "postinstall configure", "", load, ""},
		{"dpkg upgrades", "preremove upgrade 2; postremove upgrade 2; postinstall configure 1", "yes", load, "iserctl restart DEVICE"},
		{"rpm upgrades", "postinstall 2; preremove 1; postremove 1", "yes", load, "iserctl restart DEVICE"},
		{"dpkg purges", "preremove remove; postremove remove; postremove purge", "", "systemctl daemon-reload\n", ""},
		{"dpkg purges under a disk", "preremove remove; postremove remove; postremove purge", "yes", "", "stay attached:\n/dev/nbd7"},
		{"rpm removes under a disk", "preremove 0; postremove 0", "yes", "", "stay attached:\n/dev/nbd7"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			scripts, err := filepath.Abs("../../packaging/scripts")
			check(t, err)
			r := harness.NewWithProgram(t, "unshare")
			bin := r.Path("bin")
			check(t, os.Mkdir(bin, 0o700))
			check(t, os.WriteFile(filepath.Join(bin, "calls"), nil, 0o600))
			check(t, os.WriteFile(filepath.Join(bin, "stand-in"), []byte(standIn), 0o700))
			for _, name := range []string{"iserctl", "systemctl", "udevadm", "modprobe"} {
				check(t, os.Symlink("stand-in", filepath.Join(bin, name)))
			}
			r.Env = []string{"PATH=" + bin + ":" + scripts + ":" + os.Getenv("PATH"), "ATTACHED=" + tc.attached}
			out := r.Must("--map-root-user", "--mount", "sh", "-ec", "mount -t tmpfs none /run; mkdir -p /run/systemd/system; "+tc.scripts).Stdout
			if calls := readFile(t, filepath.Join(bin, "calls")); calls != tc.calls {
				t.Errorf("they ran:\n%swant:\n%s", calls, tc.calls)
			}
			if !strings.Contains(out, tc.says) || strings.Contains(out, "stay attached") != strings.Contains(tc.says, "stay attached") {
				t.Errorf("they say:\n%swant %q", out, tc.says)
			}
		})
	}
}
