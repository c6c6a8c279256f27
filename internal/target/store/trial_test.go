package store

import (
	"errors"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/target/vfs"
)

// meddled is the real file system, on which something else happens before each Open and Remove.
type meddled struct {
	vfs.FS
	before func(call, path string)
}

func (m meddled) Open(path string, flags int) (vfs.File, error) {
	m.before("open", path)
	return m.FS.Open(path, flags)
}

func (m meddled) Remove(path string) error {
	m.before("remove", path)
	return m.FS.Remove(path)
}

func tryAndAbandon(t *testing.T, path string, o Options) {
	t.Helper()
	_, abandon, err := OpenOnTrial(path, o)
	check(t, err)
	check(t, abandon())
}

func TestAbandoningSparesALUNThatAppearedBeforeTheLock(t *testing.T) {
	path := diskPath(t)
	var written run
	tryAndAbandon(t, path, Options{Size: 4096, FS: meddled{vfs.OS, func(call, name string) {
		if call == "open" && name == path && written.data == nil { // a mount comes up, or another target is quicker
			l := open(t, path, Options{Size: 4096})
			written = mustWrite(t, l, 0, 1, 1)
			check(t, l.Close())
		}
	}}})
	if !mustRead(t, open(t, path, Options{Size: 4096}), 0, 1).equal(written) {
		t.Error("the LUN has lost its data or its tuples")
	}
}

func TestNobodyCanServeALUNWhileItIsTakenBack(t *testing.T) {
	path, removals := diskPath(t), 0
	var watching bool
	_, abandon, err := OpenOnTrial(path, Options{Size: 4096, FS: meddled{vfs.OS, func(call, name string) {
		if call != "remove" || !watching {
			return
		}
		removals++
		l, err := Open(path, Options{})
		if err == nil {
			l.Close()
		}
		if exit.CodeOf(err) != exit.Busy {
			t.Errorf("before %s is removed, another start gets %v", name, err)
		}
	}}})
	watching = true
	if check(t, errors.Join(err, abandon())); removals == 0 || len(snap(t, path)) > 0 {
		t.Errorf("%d removals have left %d files", removals, len(snap(t, path)))
	}
}

func TestAbandoningLeavesTheFilesAsTheyWere(t *testing.T) {
	for name, files := range map[string]snapshot{
		"an empty file":     {"": {}},
		"a raw image":       {"": noise(4096)},
		"an image of LIO's": {"": noise(4096), tuplesSuffix: noise(512)[:64]},
	} {
		path := diskPath(t)
		for suffix, content := range files {
			put(t, path+suffix, content)
		}
		before := snap(t, path)
		if tryAndAbandon(t, path, Options{Size: 4096, Protect: true}); !maps.EqualFunc(snap(t, path), before, slices.Equal) {
			t.Errorf("%s has changed", name)
		}
	}
}

func TestAbandoningKeepsAnImageTiedToItsTuples(t *testing.T) {
	path, base, o, _ := inState(t)
	check(t, os.Remove(base+metaSuffix))
	tryAndAbandon(t, path, o)
	refuse(t, path, Options{}, "give --state-dir "+o.StateDir)
}
