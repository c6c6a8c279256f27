//go:build guest

package guest

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// The page's "sh" blocks run in turn, and its "text" blocks are among what they print.
func TestGuestSystemdRunsTheTargetAsItsPageSays(t *testing.T) {
	const unit, config = "iserctl-target.service", "/etc/iserctl-target/target.toml"
	installed.Do(func() { installPackage(t) })
	s := &system{T: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.run("journalctl", "--unit", unit).Stdout)
		}
		s.run("sh", "-c", "systemctl disable --now --no-reload "+unit+"; rm -rf /etc/iserctl-target /srv/luns")
	})
	s.expectUnit(unit, "UnitFileState=disabled", "Type=notify")

	page, err := os.ReadFile("../../docs/target-service.md")
	check(t, err)
	out, want := "", []string{"remove create = true"}
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(string(page), -1) {
		if block[1] == "text" {
			want = append(want, block[2])
		} else {
			out += s.must("sh", "-ec", `sudo() { "$@"; }; `+block[2]) + "\n"
		}
	}
	for _, words := range want {
		if !strings.Contains(out, words) {
			t.Errorf("the page's commands did not print %q:\n%s", words, out)
		}
	}

	check(t, os.WriteFile(config, []byte("version = 1\nlisten = 3260\n"), 0o644))
	if r := s.run("systemctl", "reload", unit); r.Code == 0 {
		t.Errorf("a bad reload: %+v", r)
	}
	s.expectUnit(unit, "ActiveState=active", "NRestarts=0", "StatusText=LUNs served: 1; the last reload was refused")
	s.must("systemctl", "stop", unit)
	s.expectUnit(unit, "ActiveState=inactive", "ExecMainStatus=0")
}
