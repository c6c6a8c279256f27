package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyARestartOfTheMachineLosesWrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk.img")
	stop, kill := (*LUN).Close, (*LUN).release
	reboot := func(marker string) {
		if err := os.WriteFile(path+servingSuffix, []byte(marker), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	serve := func(after string, wantLost bool, end func(*LUN) error) {
		t.Helper()
		l, err := Open(path, Options{Size: 1 << 20})
		if err != nil {
			t.Fatal(err)
		}
		if l.LostWrites("") != wantLost {
			t.Errorf("after %s, LostWrites = %v", after, !wantLost)
		}
		if err := end(l); err != nil {
			t.Fatal(err)
		}
	}
	serve("creation", false, stop)
	serve("a clean stop", false, kill)
	serve("a kill", false, kill)
	reboot(`{"boot": "another", "open": true, "lost": false}`)
	serve("a power loss", true, kill)
	serve("a power loss and a kill", true, stop)
	serve("a power loss and a clean stop", true, stop)
	reboot(`{"boot": "another", "open": false, "lost": true}`)
	serve("a clean stop and a reboot", false, stop)
	reboot(`{"boot": "ano`)
	serve("damage to the file", true, stop)
}

func TestEachPortHearsOfALossOnce(t *testing.T) {
	bubble(t, func(s *sim) {
		expect := func(after string, want ...bool) {
			t.Helper()
			if s.restart(); !slices.Equal([]bool{s.LostWrites("a"), s.LostWrites("b")}, want) {
				t.Errorf("after %s, a and b are not %v", after, want)
			}
		}
		for _, loss := range []func(){s.PowerLoss, s.PowerLoss, func() { s.Fail(1); _ = s.Sync(); s.Heal() }} {
			mustWrite(t, s.LUN, 0, 1, 1)
			loss()
			expect("a loss", true, true)
			s.Told("a")
			mustWrite(t, s.LUN, 0, 1, 1)
			s.Kill()
			expect("a kill", false, true)
			s.Told("b")
			expect("a stop", false, false)
		}
	})
}
