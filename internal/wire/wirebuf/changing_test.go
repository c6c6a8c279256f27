package wirebuf_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
)

// A guest can change its pages at any moment. These are mapped, like a guest's, so
// the race detector lets that be.
func TestGuardFitsTheBytesThatAreSent(t *testing.T) {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(page) }()
	var (
		guest   sync.WaitGroup
		over    atomic.Bool
		changes atomic.Int64
	)
	defer guest.Wait()
	defer over.Store(true)
	guest.Go(func() {
		for !over.Load() {
			page[100] = byte(changes.Add(1))
		}
	})

	var v wirebuf.View
	sig := pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 4096, Check: pi.FieldGuard}, Wire: true}
	wire := make([]byte, 4096+pi.TupleLen)
	for n := 0; n < 20000 || changes.Load() == 0; n++ {
		cut := n % 2 * 200 // every other time the block straddles two elements
		if err := v.Reset([][]byte{page[:cut], page[cut:]}, 0, nil, &sig); err != nil {
			t.Fatal(err)
		}
		if v.Gather(wire, 0); !pi.Verify(sig.Params, wire[:4096], wire[4096:]).OK() {
			t.Fatal("the guard is that of other bytes")
		}
	}
}

func TestGuardOfACutBlockFitsTheBytesThatWereSent(t *testing.T) {
	const blocks, size = 3, 512
	p := pi.Params{Type: pi.Type1, BlockSize: size, Check: pi.FieldGuard | pi.FieldRefTag}
	mem, wire := noise(1, blocks*size), make([]byte, blocks*(size+pi.TupleLen))
	var v wirebuf.View
	for _, cut := range []int{1, 100, size, size + 1, size + 9, 2*size + 12} {
		if err := v.Reset([][]byte{mem[:700], mem[700:]}, 0, nil, &pi.Signature{Params: p, Wire: true}); err != nil {
			t.Fatal(err)
		}
		for off := 0; off < len(wire); off += cut {
			v.Gather(wire[off:min(off+cut, len(wire))], off)
			copy(mem, noise(uint64(cut+off), len(mem)))
		}
		if res := pi.Strip(p, make([]byte, len(mem)), wire); res.Verified != blocks {
			t.Errorf("in cuts of %d bytes: %+v", cut, res)
		}
	}
}

func TestStoredTupleOfACutBlockIsCheckedOnTheBytesThatWereSent(t *testing.T) {
	const size = 512
	p := pi.Params{Type: pi.Type1, BlockSize: size, Check: pi.FieldGuard}
	mem, tuple, wire := noise(1, size), make([]byte, pi.TupleLen), make([]byte, size+pi.TupleLen)
	pi.Generate(p, mem, tuple)
	var v wirebuf.View
	if err := v.Reset([][]byte{mem}, 0, tuple, &pi.Signature{Params: p, Memory: pi.Separate, Wire: true}); err != nil {
		t.Fatal(err)
	}
	v.Gather(wire[:100], 0)
	mem[200]++
	v.Gather(wire[100:], 100)
	if got, want := v.Finish(), pi.Verify(p, wire[:size], wire[size:]); got != want {
		t.Errorf("Finish() = %+v, but what was sent gives %+v", got, want)
	}
}

// Windows lists one spare page for all the parts of a read that it does not want.
func TestReadIntoOverlappingMemoryIsCheckedAsItCame(t *testing.T) {
	const blocks, size = 4, 512
	sig := pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: size, Check: pi.FieldGuard | pi.FieldRefTag}, Wire: true}
	data, wire := make([]byte, blocks*size), make([]byte, blocks*(size+pi.TupleLen))
	for i := range data {
		data[i] = byte(i / 7)
	}
	pi.Insert(sig.Params, wire, data)
	var v wirebuf.View
	for _, cut := range []int{1, 100, size, size + 4, len(wire)} {
		if err := v.Reset(slices.Repeat([][]byte{make([]byte, size/2)}, 2*blocks), 0, nil, &sig); err != nil {
			t.Fatal(err)
		}
		for off := 0; off < len(wire); off += cut {
			v.Place(wire[off:min(off+cut, len(wire))], off)
		}
		if res := v.Finish(); !res.OK() || res.Verified != blocks {
			t.Errorf("in cuts of %d bytes: %+v", cut, res)
		}
	}
}
