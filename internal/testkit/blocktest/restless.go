package blocktest

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

// Scribble keeps changing memory, which lies outside Go's heap, until stop is called.
func Scribble(memory []byte) (stop func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for round := 0; !stopped.Load(); round++ {
			for at := round * 61 % 509; at < len(memory); at += 509 {
				memory[at]++
			}
			runtime.Gosched()
		}
	})
	return func() {
		stopped.Store(true)
		running.Wait()
	}
}

// Restless reads and writes lists whose bytes change all the time, as a guest's may.
// No request may fail, nor a later read of what was stored. The caller should check
// that the Disk had no need to retry or to reconnect.
//
// Every 16 KiB of the memory are the same bytes, so that a long read overwrites
// itself even if the goroutine that changes them gets no core.
func Restless(t *testing.T, disk block.Disk, rounds int) {
	t.Helper()
	const size = 192 << 10
	period := max(16<<10, os.Getpagesize())
	memory, unmap, err := mapRepeating(size, period)
	if err != nil {
		t.Fatal(err)
	}
	defer unmap()
	steady := make([]byte, size)
	for i := range steady {
		steady[i] = byte(i % 251)
	}
	defer Scribble(memory[:period])()
	for range rounds {
		for name, c := range map[string]struct {
			size     int64
			segments [][]byte
		}{
			"one small segment":        {4096, [][]byte{memory}},
			"one long segment":         {size, [][]byte{memory}},
			"one page twice":           {8192, [][]byte{memory[:4096], memory[:4096]}},
			"segments that cut blocks": {size, [][]byte{memory[:700], memory[700:70001], memory[70001:]}},
		} {
			list := block.List{Segments: c.segments}
			for step, r := range []block.Request{
				{Op: block.OpWrite, Buf: steady[:c.size]}, {Op: block.OpRead, Data: list},
				{Op: block.OpWrite, Data: list}, {Op: block.OpRead, Buf: make([]byte, c.size)},
			} {
				r.Size = c.size
				if err := block.Do(disk, r); err != nil {
					t.Fatalf("%s, step %d: %v", name, step, err)
				}
			}
		}
	}
}

func mapRepeating(size, period int) (memory []byte, unmap func(), err error) {
	fd, err := unix.MemfdCreate("restless", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, nil, err
	}
	defer unix.Close(fd)
	if memory, err = unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return nil, nil, err
	}
	err = unix.Ftruncate(fd, int64(period))
	for at := 0; at < size; at += period {
		_, failed := unix.MmapPtr(fd, 0, unsafe.Pointer(&memory[at]), uintptr(period), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
		err = errors.Join(err, failed)
	}
	return memory, func() { _ = unix.Munmap(memory) }, err
}
