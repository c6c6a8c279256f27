package doctor

import "testing"

func TestSudoGoesWhereTheUsersShellNeedsIt(t *testing.T) {
	for want, m := range map[string]machine{
		"modprobe nbd; iserctl list":           {},
		"sudo modprobe nbd; sudo iserctl list": {viaSudo: true},
		"sudo modprobe nbd; iserctl list":      {uid: 1000},
	} {
		m.program = "iserctl"
		if got := m.sudo("modprobe", "nbd") + "; " + m.iserctl("list"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
