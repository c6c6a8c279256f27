package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// countOpens returns how often any process opens a file that matches pattern while run runs.
func countOpens(pattern string, run func()) (n int, err error) {
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(watcher)
	// With the closes between them, two opens of one file are not taken for one.
	if _, err := unix.InotifyAddWatch(watcher, filepath.Dir(pattern), unix.IN_OPEN|unix.IN_CLOSE); err != nil {
		return 0, err
	}
	run()
	events := make([]byte, 1<<20)
	size, err := unix.Read(watcher, events)
	for events = events[:max(size, 0)]; len(events) > 0; {
		mask, end := binary.NativeEndian.Uint32(events[4:]), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:])
		if match, _ := filepath.Match(filepath.Base(pattern), unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])); match && mask&unix.IN_OPEN != 0 {
			n++
		}
		events = events[end:]
	}
	if errors.Is(err, unix.EAGAIN) {
		err = nil
	}
	return n, err
}

// opens N PATTERN PROGRAM ARG... runs a program, during which the files that match must be opened N times.
func opens(ts *testscript.TestScript, args []string) {
	n, err := countOpens(ts.MkAbs(args[1]), func() { ts.Check(ts.Exec(args[2], args[3:]...)) })
	if ts.Check(err); strconv.Itoa(n) != args[0] {
		ts.Fatalf("%d opens of %s, want %s", n, args[1], args[0])
	}
}

// deadDisks makes n saved attachments, named disk0 and so on, whose units' processes have died.
func deadDisks(t *testing.T, n int) rundir.Dir {
	t.Helper()
	config := t.TempDir()
	dir, err := rundir.Dir(filepath.Join(t.TempDir(), "run")).Create()
	t.Setenv(rundir.Env, string(dir))
	t.Setenv(saved.DirEnv, config)
	for lun := range n {
		opts := option.Login{SavedAs: fmt.Sprint("disk", lun)}
		opts.URL, _ = option.ParseURL(fmt.Sprint("iser://127.0.0.1:1/iqn.2003-01.com.example:disks/", lun))
		files := dir.Of(opts.URL)
		lock, lockErr := files.TryLock()
		keeper := rundir.NewKeeper(files, lock)
		status := record.Status{URL: opts.URL.String(), Device: "/srv/" + opts.SavedAs, Frontend: option.NBDSocket}
		err = errors.Join(err, lockErr, keeper.Save(record.Record{Version: record.Version, Status: status, SavedAs: opts.SavedAs}),
			keeper.KeepOptions(&opts), keeper.Release(),
			os.WriteFile(saved.Dir(config).Path(opts.SavedAs), fmt.Appendf(nil, "version = 1\nurl = '%s'", opts.URL), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Each unit looks for its disk as it starts, so at boot this happens once for each LUN.
func TestUnitReadsNoOtherRecordThanItsOwn(t *testing.T) {
	dir := deadDisks(t, 20)
	look := func(name string, want bool) int {
		n, err := countOpens(filepath.Join(string(dir), "*.json"), func() {
			if opts, ok := attach.Orphan(t.Context(), dir, name); ok != want || ok && opts.SavedAs != name {
				t.Errorf("%s: found %v, saved as %q", name, ok, opts.SavedAs)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	if own, none := look("disk1", true), look("disk", false); own > 2 || none > 0 {
		t.Errorf("%d records were read for a disk that waits, and %d for a new one", own, none)
	}
	// An older version's process has left no tag.
	tags, _ := filepath.Glob(filepath.Join(string(dir), "*.disk1.saved"))
	if len(tags) != 1 || os.Remove(tags[0]) != nil {
		t.Fatalf("the tags are %q", tags)
	}
	look("disk1", true)
}

// Allocations stand for the work that opens no file, such as comparing each LUN with each other.
func TestTenTimesTheSavedLUNsAreTenTimesTheWork(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	work := func(n int) (listing, naming float64) {
		entries, err := attach.List(context.Background(), deadDisks(t, n))
		if err != nil {
			t.Fatal(err)
		}
		defer func(was *os.File) { os.Stdout = was }(os.Stdout)
		os.Stdout = out
		var names []string
		listing = testing.AllocsPerRun(1, func() { err = listSaved(entries, false) })
		naming = testing.AllocsPerRun(1, func() {
			site, _ := defaultSite()
			names = site.NamesOf(entries)
		})
		if printed, _ := os.ReadFile(out.Name()); err != nil || len(names) != n || strings.Contains(string(printed), "detached") {
			t.Fatalf("%d LUNs: %v, %d names, and\n%s", n, err, len(names), printed)
		}
		return listing, naming
	}
	fewListed, fewNamed := work(10)
	manyListed, manyNamed := work(100)
	if manyListed > 11*fewListed || manyNamed > 11*fewNamed {
		t.Errorf("list --saved grows from %v to %v allocations, and logout --all from %v to %v", fewListed, manyListed, fewNamed, manyNamed)
	}
}
