package store

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/target/vfs"
)

// onSync makes the syncs of the image and the tuples call sync instead.
func onSync(l *LUN, sync func(name string) error) {
	for _, f := range []*spy{spyOn(&l.image), spyOn(&l.tuples.file)} {
		f.sync = func() error { return sync(f.Name()) }
	}
}

func TestEachSyncReachesBothFiles(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 512})
	var synced []string
	onSync(l, func(name string) error {
		synced = append(synced, name)
		return nil
	})
	check(t, l.Sync())
	check(t, l.Sync())
	if want := slices.Repeat([]string{l.path, l.path + tuplesSuffix}, 2); !slices.Equal(synced, want) {
		t.Errorf("synced %v, want %v", synced, want)
	}
}

func TestEverySyncAfterAFailedOneFails(t *testing.T) {
	for _, failing := range []int32{1, 2} { // the image, the tuples
		l := open(t, memoryPath(t), Options{Size: 512})
		var calls atomic.Int32
		onSync(l, func(string) error {
			if calls.Add(1) == failing {
				return unix.EIO
			}
			return nil
		})
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := l.Sync(); !errors.Is(err, unix.EIO) {
					t.Errorf("Sync: %v", err)
				}
			})
		}
		wg.Wait()
		if err := l.Close(); !errors.Is(err, unix.EIO) {
			t.Errorf("Close: %v", err)
		}
	}
}

func TestSyncNeverRidesOnOneThatBeganBeforeIt(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 512})
	defer onSync(l, func(string) error { return nil })
	var wg sync.WaitGroup
	calls := 0
	onSync(l, func(string) error {
		if calls++; calls%4 == 2 { // the first sync is past the image
			calling := make(chan struct{})
			wg.Go(func() {
				close(calling)
				if err := l.Sync(); err != nil {
					t.Error(err)
				}
			})
			<-calling
			runtime.Gosched()
		}
		return nil
	})
	for range 50 {
		check(t, l.Sync())
		if wg.Wait(); calls%4 != 0 {
			t.Fatal("the second Sync did not reach the files")
		}
	}
}

func TestFlushFailsWhileAFileIsNotUnderItsName(t *testing.T) {
	for _, suffix := range []string{"", tuplesSuffix} {
		for _, replaced := range []bool{false, true} {
			l := open(t, memoryPath(t), Options{Size: 1024})
			r, path := mustWrite(t, l, 0, 1, 1), l.path+suffix
			check(t, os.Rename(path, path+".away"))
			if replaced {
				put(t, path, contents(t, path+".away"))
			}
			for _, err := range []error{l.Sync(), l.Write(0, r.data, r.tuples), l.Unmap(0, 1)} {
				if !errors.Is(err, vfs.ErrMoved) || !strings.Contains(err.Error(), path+":") {
					t.Errorf("without %s: %v", path, err)
				}
			}
			check(t, os.Rename(path+".away", path))
			check(t, errors.Join(l.Write(0, r.data, r.tuples), l.Sync()))
		}
	}
}

func TestReplacedImageGetsNeitherASecondTargetNorNewGuards(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	w := mustWrite(t, l, 0, 1, 1)
	check(t, os.Remove(l.path))
	put(t, l.path, make([]byte, 1024))
	if _, err := Open(l.path, Options{}); exit.CodeOf(err) != exit.Busy {
		t.Errorf("a second Open: %v", err)
	}
	if err := l.Close(); !errors.Is(err, vfs.ErrMoved) {
		t.Errorf("Close: %v", err)
	}
	if l = open(t, l.path, Options{}); !l.LostWrites("") || !bytes.Equal(mustRead(t, l, 0, 1).tuples, w.tuples) {
		t.Error("the loss is not reported, or the tuple changed")
	}
}

func TestFlushFailsWhileALinkToTheImageIsGone(t *testing.T) {
	image := memoryPath(t)
	put(t, image, make([]byte, 1024))
	check(t, os.Symlink(image, image+".link"))
	l := open(t, image+".link", Options{})
	check(t, os.Remove(l.path))
	if err := l.Sync(); !errors.Is(err, vfs.ErrMoved) {
		t.Errorf("Sync: %v", err)
	}
	check(t, errors.Join(os.Symlink(image, l.path), l.Sync()))
}
