package mem

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// pageSize is the unit and the alignment of buffers in an Arena.
const pageSize = 4096

// ErrClosed is the error of Get after Close.
var ErrClosed = errors.New("the arena is closed")

// Arena lends contiguous buffers from one fixed block of memory. Callers that
// wait are served in arrival order, so small buffers cannot starve a large
// one. Its methods may be called from any goroutine.
type Arena struct {
	// Shares read these without the mutex.
	mem     []byte
	awaited atomic.Bool // there are waiters
	_       cpu.CacheLinePad

	mu      sync.Mutex
	used    pageMap   // on loan, or with a Share
	taken   int       // the pages that are used
	loans   pageMap   // those that no Share has
	waiters list.List // of *waiter
	shares  []*Share
}

type waiter struct {
	n   int
	buf chan []byte
}

// NewArena reserves size bytes, rounded up to pages of 4 KiB, to which buffers
// are aligned. Pages become resident when they are first used, the lowest first.
func NewArena(size int) (*Arena, error) {
	n := pages(size)
	mem, err := reserve(n * pageSize)
	if err != nil {
		return nil, fmt.Errorf("reserve %d KiB for buffers: %w", n*pageSize/1024, err)
	}
	return &Arena{mem: mem, used: newPageMap(n), loans: newPageMap(n)}, nil
}

func pages(size int) int { return (size + pageSize - 1) / pageSize }

// Bytes returns the whole block, for a provider to register.
func (a *Arena) Bytes() []byte { return a.mem }

// TryGet lends a buffer of n > 0 bytes with stale contents. It returns nil if
// there is no room, or if others wait already.
func (a *Arena) TryGet(n int) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiters.Len() > 0 {
		return nil
	}
	if buf := a.take(n); buf != nil {
		return buf
	}
	a.reclaim()
	return a.take(n)
}

// Get is TryGet that waits its turn.
func (a *Arena) Get(ctx context.Context, n int) ([]byte, error) {
	if n <= 0 || n > len(a.mem) {
		return nil, fmt.Errorf("a buffer of %d bytes does not fit an arena of %d", n, len(a.mem))
	}
	if buf := a.TryGet(n); buf != nil {
		return buf, nil
	}
	w := &waiter{n, make(chan []byte, 1)}
	a.mu.Lock()
	if a.used.len == 0 {
		a.mu.Unlock()
		return nil, ErrClosed
	}
	place := a.waiters.PushBack(w)
	a.awaited.Store(true)
	a.reclaim()
	a.serve()
	a.mu.Unlock()

	select {
	case buf := <-w.buf:
		return buf, nil
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiters.Remove(place)
	select {
	case buf := <-w.buf: // served while the context ended
		a.release(buf)
	default:
	}
	a.serve()
	return nil, context.Cause(ctx)
}

// Put takes back a buffer, which may have been shortened but must keep its
// start and capacity. It panics on one that is not on loan, because two owners
// of one buffer would mean wrong data.
func (a *Arena) Put(buf []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.release(buf)
	a.serve()
}

// Close frees the memory. While any buffer is on loan it fails and frees nothing.
func (a *Arena) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.reclaim(); a.taken > 0 {
		return fmt.Errorf("%d KiB of buffers are still on loan", a.taken*pageSize/1024)
	}
	if a.used.len == 0 {
		return nil
	}
	a.used = pageMap{}
	return unreserve(a.mem)
}

func (a *Arena) take(n int) []byte {
	first, ok := a.used.claim(pages(n))
	if !ok {
		return nil
	}
	a.taken += pages(n)
	return a.startLoan(&a.loans, first, n)
}

func (a *Arena) release(buf []byte) {
	first, count := a.endLoan(&a.loans, buf)
	a.used.free(first, count)
	a.taken -= count
}

// startLoan notes n bytes from the page first in loans, which are the Arena's or a Share's.
func (a *Arena) startLoan(loans *pageMap, first, n int) []byte {
	loans.flip(first, first+pages(n))
	off := first * pageSize
	return a.mem[off : off+n : off+n]
}

// endLoan strikes buf from loans, and returns its pages.
func (a *Arena) endLoan(loans *pageMap, buf []byte) (first, count int) {
	off := uintptr(unsafe.Pointer(unsafe.SliceData(buf))) - uintptr(unsafe.Pointer(unsafe.SliceData(a.mem)))
	first, count = int(off/pageSize), pages(cap(buf))
	if off >= uintptr(len(a.mem)) || off%pageSize != 0 || !loans.free(first, count) {
		panic("mem: Put of a buffer that is not on loan")
	}
	return first, count
}

// reclaim takes back the pages that Shares keep.
func (a *Arena) reclaim() {
	for _, s := range a.shares {
		s.giveBack()
	}
}

func (a *Arena) serve() {
	for e := a.waiters.Front(); e != nil; e = a.waiters.Front() {
		w := e.Value.(*waiter)
		buf := a.take(w.n)
		if buf == nil {
			return
		}
		a.waiters.Remove(e)
		w.buf <- buf
	}
	if a.awaited.Load() {
		a.awaited.Store(false)
	}
}
