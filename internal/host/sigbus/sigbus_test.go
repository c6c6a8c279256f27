//go:build amd64 || arm64

package sigbus

import (
	"bytes"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

var page = os.Getpagesize()

// shrunk maps a file of so many pages, of which only the first is left. That one is all ones.
func shrunk(t *testing.T, pages int) []byte {
	t.Helper()
	fd, err := unix.MemfdCreate("shrunk", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, bytes.Repeat([]byte{1}, page)); err != nil {
		t.Fatal(err)
	}
	mapping, err := unix.Mmap(fd, 0, pages*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapping) })
	return mapping
}

func TestAPageThatIsGoneBecomesZerosAndIsCounted(t *testing.T) {
	var faults, others atomic.Uint32
	defer Cover(shrunk(t, 2), page, &others)()
	mapping := shrunk(t, 4)
	defer Cover(mapping, page, &faults)()
	mapping[2*page+5] = 7
	got := bytes.Clone(mapping)
	want := append(bytes.Repeat([]byte{1}, page), make([]byte, 3*page)...)
	if want[2*page+5] = 7; !bytes.Equal(got, want) || faults.Load() != 3 || others.Load() != 0 {
		t.Errorf("%d faults, and %d in another mapping; the bytes are right: %v", faults.Load(), others.Load(), bytes.Equal(got, want))
	}
}

func TestScatteredFaultsMakeABoundedNumberOfMappings(t *testing.T) {
	var faults atomic.Uint32
	mapping := shrunk(t, 2*singly+100)
	defer Cover(mapping, page, &faults)()
	for at := page; at < len(mapping); at += 2 * page {
		if mapping[at] != 0 {
			t.Fatalf("byte %d is not 0", at)
		}
	}
	if faults.Load() != singly+1 || mapping[0] != 1 {
		t.Errorf("%d faults, and the first byte is %d", faults.Load(), mapping[0])
	}
}

func TestAnyOtherFaultIsTheRuntimes(t *testing.T) {
	var faults atomic.Uint32
	defer Cover(shrunk(t, 2), page, &faults)()
	mapping := shrunk(t, 2)
	Cover(mapping, page, &faults)()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if _, isFault := recover().(runtime.Error); !isFault || faults.Load() != 0 {
			t.Errorf("the runtime has made a panic of it: %v; %d faults", isFault, faults.Load())
		}
	}()
	mapping[page] = 1
}
