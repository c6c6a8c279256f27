package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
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

func TestPortThatWasToldOnAFullDiskIsNotToldAgain(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, 0, 1, 1)
		check(t, s.Sync())
		s.PowerLoss()
		s.Fill(0, false)
		s.restart()
		s.Told("a")
		mustWrite(t, s.LUN, 0, 1, 2)
		s.Heal()
		if s.restart(); s.LostWrites("a") {
			t.Error("it is")
		}
	})
}

func TestCopyOfAnOpenLUNIsRecoveredAndAReplacedImageIsNot(t *testing.T) {
	for _, suffixes := range [][]string{{""}, {"", tuplesSuffix, metaSuffix, dirtySuffix, intentSuffix, servingSuffix}} {
		path := filepath.Join(t.TempDir(), "disk.img")
		l, err := Open(path, Options{Size: 1024})
		check(t, err)
		mustWrite(t, l, 0, 1, 1)
		check(t, l.release())
		put(t, path, make([]byte, 1024)) // the tuple has reached the copy, and its block has not
		for _, suffix := range suffixes {
			put(t, path+".copy", contents(t, path+suffix))
			check(t, os.Rename(path+".copy", path+suffix))
		}
		if l = open(t, path, Options{}); !l.LostWrites("") || (l.Repaired() == 1) != (len(suffixes) > 1) {
			t.Errorf("with %d files replaced, LostWrites is %v and %d blocks were repaired", len(suffixes), l.LostWrites(""), l.Repaired())
		}
	}
}

// readOnlyFS is a file system that is mounted so.
type readOnlyFS struct{ vfs.FS }

func (r readOnlyFS) Remove(string) error { return unix.EROFS }

func (r readOnlyFS) Open(path string, flags int) (vfs.File, error) {
	if flags&unix.O_ACCMODE != os.O_RDONLY {
		return nil, unix.EROFS
	}
	return r.FS.Open(path, flags)
}

func TestKilledLUNWithoutPIStartsOnReadOnlyMedia(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk.img")
	l, err := Open(path, Options{Size: 1024, PIType: new(pi.None)})
	check(t, err)
	check(t, l.release())
	l, err = Open(path, Options{ReadOnly: true, FS: readOnlyFS{vfs.OS}})
	check(t, err)
	check(t, l.Close())
}
