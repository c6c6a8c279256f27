package store

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

const (
	largeWindows = 127 // prime, so that each round maps other windows
	windowBlocks = windowLen / pi.TupleLen
)

// openLarge opens a LUN that has far more windows than it may map.
func openLarge(t *testing.T) *LUN {
	l := open(t, memoryPath(t), Options{Size: largeWindows * windowBlocks * 512})
	l.tuples.limit = 2
	return l
}

// residentKiB returns how much of the file at path this process has mapped in.
// Package procfs has that figure only for a whole process.
func residentKiB(t *testing.T, path string) (kib int) {
	_, entry, _ := strings.Cut(string(contents(t, "/proc/self/smaps")), path+"\n")
	_, rss, _ := strings.Cut(entry, "\nRss:")
	_, err := fmt.Sscan(rss, &kib)
	check(t, err)
	return kib
}

func TestTuplesOfALargeLUNDoNotStayResident(t *testing.T) {
	l := openLarge(t)
	for i := range uint64(200 * missesPerWindow) {
		check(t, l.tuples.read(i%largeWindows*windowBlocks, make([]byte, pi.TupleLen)))
	}
	// Room for two huge pages, in case tmpfs uses them.
	if kib := residentKiB(t, l.path+tuplesSuffix); kib == 0 || kib > 4<<10 {
		t.Errorf("%d KiB resident", kib)
	}
}

func TestBusyWindowTakesThePlaceOfIdleOnes(t *testing.T) {
	l := openLarge(t)
	idle := mustWrite(t, l, windowBlocks-1, 2, 1)
	for misses := 0; !l.tuples.mapped(5*windowLen, 8); misses++ {
		if misses > 2*missesPerWindow {
			t.Fatal("the window is never mapped")
		}
	}
	if kib := residentKiB(t, l.path+tuplesSuffix); kib == 0 || !mustRead(t, l, windowBlocks-1, 2).equal(idle) {
		t.Errorf("%d KiB resident, or unmapping lost a tuple", kib)
	}
}

func TestMappedAndUnmappedTuplesAreTheSameBytes(t *testing.T) {
	l := openLarge(t)
	want := contents(t, l.path+tuplesSuffix)
	for w := range uint64(8) {
		lba := (w+1)*windowBlocks - 2 // across two windows
		r := mustWrite(t, l, lba, 4, byte(w))
		if copy(want[tupleOffset(lba):], r.tuples); !mustRead(t, l, lba, 4).equal(r) {
			t.Errorf("window %d reads back changed", w)
		}
	}
	if !bytes.Equal(contents(t, l.path+tuplesSuffix), want) {
		t.Error("the file has other tuples")
	}
	check(t, os.Truncate(l.path+tuplesSuffix, 0))
	if r := emptyRun(l, 1); l.Read(9*windowBlocks, r.data, r.tuples) == nil {
		t.Error("read unmapped tuples from a truncated file")
	}
}
