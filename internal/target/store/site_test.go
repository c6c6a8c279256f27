package store

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// inState makes a LUN with one written block, whose side files are in a new state folder.
func inState(t *testing.T) (path, base string, o Options, written run) {
	path, o = diskPath(t), Options{Size: 4096, StateDir: filepath.Join(t.TempDir(), "made", "here")}
	l := open(t, path, o)
	written = mustWrite(t, l, 0, 1, 1)
	check(t, l.Close())
	return path, l.base, o, written
}

func TestStateFolderHoldsEverySideFileUnderAnyNameOfTheImage(t *testing.T) {
	path, base, o, written := inState(t)
	if len(snap(t, path)) != 1 || len(snap(t, base)) != 5 {
		t.Errorf("%d files lie with the image, and %d in the state folder", len(snap(t, path)), len(snap(t, base)))
	}
	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(filepath.Dir(path), link))
	t.Chdir(filepath.Dir(path))
	for _, name := range []string{"disk.img", filepath.Join(link, "disk.img")} {
		l := open(t, name, o)
		if !mustRead(t, l, 0, 1).equal(written) {
			t.Errorf("%s has other tuples", name)
		}
		check(t, l.Close())
	}
	if namesake := open(t, diskPath(t), o); namesake.base == base {
		t.Error("two images share their side files")
	}
}

func TestSideFilesBesideAnImageStayInUse(t *testing.T) {
	path, state := diskPath(t), t.TempDir()
	first := open(t, path, Options{Size: 4096})
	check(t, first.Close())
	if l := open(t, path, Options{StateDir: state}); l.ID() != first.ID() || len(snap(t, state+"/any")) > 0 {
		t.Error("the image has got a second set")
	}
}

func TestImageGetsNoSecondSetOfTuples(t *testing.T) {
	path, base, o, written := inState(t)
	refuse(t, path, Options{}, "give --state-dir "+o.StateDir)
	refuse(t, path, Options{StateDir: t.TempDir()}, "give --state-dir "+o.StateDir)
	check(t, os.Link(path, path+"2"))
	refuse(t, path+"2", o, "has its side files at "+base)
	check(t, os.Rename(path, path+"3"))
	refuse(t, path+"3", o, "rename them to "+o.StateDir+"/disk.img3-")
	check(t, os.Rename(path+"3", path))

	put(t, path+metaSuffix, contents(t, base+metaSuffix))
	refuse(t, path, o, "two sets")
	refuse(t, path, Options{}, "two sets")

	for _, suffix := range []string{metaSuffix, tuplesSuffix} {
		check(t, os.Rename(base+suffix, path+suffix))
	}
	if l := open(t, path, Options{}); !mustRead(t, l, 0, 1).equal(written) || len(l.claimed()) > 0 {
		t.Error("the side files were not taken up where they were moved")
	}
}

func TestCopyThatKeptTheAttributeGetsItsOwnSideFiles(t *testing.T) {
	path, base, o, _ := inState(t)
	copied := diskPath(t)
	put(t, copied, contents(t, path))
	check(t, unix.Setxattr(copied, stateAttr, []byte(base+"\x00"+path), 0))
	if l := open(t, copied, o); l.base == base || !mustRead(t, l, 1, 7).equal(unwritten(l, 7)) {
		t.Errorf("the copy has the side files %s", l.base)
	}
}

// The names are stored, so a change would part every LUN from its tuples.
func TestNamesInAStateFolderStayTheSame(t *testing.T) {
	for key, want := range map[string]string{
		"dm LVM-abc":                 "/nowhere/dm-LVM-abc-5c9dd391ce11dae8",
		"loop /srv/../a\nb.img at 0": "/nowhere/loop-srv-..-a-b.img-at-0-37cb133365cdb7e0",
	} {
		if got := stateBase("/nowhere", key, key); got != want {
			t.Errorf("%q has the base %s, not %s", key, got, want)
		}
	}
}

func FuzzParseStateAttr(f *testing.F) {
	f.Add([]byte("/state/disk.img-0123\x00/srv/disk.img"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if base, image, ok := parseStateAttr(b); ok && base+"\x00"+image != string(b) {
			t.Errorf("%q and %q", base, image)
		}
	})
}
