package wirebuf_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
)

func signature(memory pi.Layout, wire bool, size int) *pi.Signature {
	p := pi.Params{Type: pi.Type1, BlockSize: size, RefTag: 8, AppMask: 0xFFFF, Check: pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag}
	return &pi.Signature{Params: p, Memory: memory, Wire: wire}
}

func reset(tb testing.TB, v *wirebuf.View, data [][]byte, tuples []byte, sig *pi.Signature) {
	if err := v.Reset(data, 0, tuples, sig); err != nil {
		tb.Fatal(err)
	}
}

// stripping returns a View that strips n blocks, and a good stream for it.
func stripping(t *testing.T, n int) (*wirebuf.View, []byte) {
	v, sig, wire := new(wirebuf.View), signature(pi.DataOnly, true, 512), make([]byte, n*520)
	pi.Insert(sig.Params, wire, noise(1, n*512))
	reset(t, v, [][]byte{make([]byte, n*512)}, nil, sig)
	return v, wire
}

func TestOverwritingAnyCheckedByteIsCaught(t *testing.T) {
	for off := range 3 * 520 {
		v, wire := stripping(t, 3)
		v.Place(wire, 0)
		v.Place([]byte{^wire[off]}, off)
		if res := v.Finish(); res.Verified != 2 || res.OK() || res.First.Block != off/520 {
			t.Fatalf("byte %d: Finish() = %+v, want its block alone to be bad", off, res)
		}
	}
}

func TestGatheredBlocksDoNotCountAsArrived(t *testing.T) {
	var v wirebuf.View
	sig, mem := signature(pi.Interleaved, true, 512), make([]byte, 2*520)
	pi.Insert(sig.Params, mem, noise(1, 2*512))
	reset(t, &v, [][]byte{mem}, nil, sig)
	v.Gather(make([]byte, 520), 0)
	v.Place([]byte{0}, 520)
	if res := v.Finish(); res != (pi.Result{}) {
		t.Errorf("Finish() = %+v, though no block arrived", res)
	}
}

func TestRepeatsDoNotFillAHole(t *testing.T) {
	v, wire := stripping(t, 3)
	v.Place(wire[:700], 0)
	v.Place(wire[701:], 701)
	v.Place(wire[:1], 0)
	if filled, res := v.Filled(), v.Finish(); filled != 700 || res != (pi.Result{Verified: 1}) {
		t.Errorf("Filled() = %d, Finish() = %+v; want 700 and one block", filled, res)
	}
}

func TestResetRefusesBadMappings(t *testing.T) {
	for _, tc := range []struct {
		size, offset, tuples int
		sig                  *pi.Signature
		want                 string
	}{
		{512, 513, 0, new(pi.Signature), "offset 513"},
		{512, -1, 0, new(pi.Signature), "offset -1"},
		{1024, 1, 0, signature(pi.DataOnly, true, 512), "not whole blocks of 512"},
		{1024, 0, 0, signature(pi.Interleaved, true, 512), "not whole blocks of 520"},
		{1024, 0, 15, signature(pi.Separate, false, 512), "16 bytes of tuples"},
		{1024, 0, 0, signature(pi.DataOnly, true, 0), "512 or 4096"},
		{1024, 0, 0, signature(3, true, 512), "layout 3"},
	} {
		v, _ := stripping(t, 1)
		err := v.Reset([][]byte{make([]byte, tc.size)}, tc.offset, make([]byte, tc.tuples), tc.sig)
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("Reset() = %v, want a mention of %q", err, tc.want)
		}
		if v.Len() != 0 {
			t.Errorf("%s: Len() = %d after an error", tc.want, v.Len())
		}
	}
}

func TestCutOutsideTheStreamPanicsBeforePlacing(t *testing.T) {
	for _, off := range []int{-1, 1} {
		v, wire := stripping(t, 2)
		func() {
			defer func() {
				if recover() == nil || v.Filled() != 0 {
					t.Errorf("offset %d: no panic, or %d bytes placed", off, v.Filled())
				}
			}()
			v.Place(wire, off)
		}()
	}
}

func TestFinishDropsMemory(t *testing.T) {
	var v wirebuf.View
	data, tuples := make([]byte, 4096), make([]byte, 64)
	weakData, weakTuples := weak.Make(&data[0]), weak.Make(&tuples[0])
	reset(t, &v, [][]byte{data}, tuples, signature(pi.Separate, true, 512))
	v.Finish()
	runtime.GC()
	if weakData.Value() != nil || weakTuples.Value() != nil {
		t.Error("the View still holds the memory")
	}
	runtime.KeepAlive(&v)
}

func TestSteadyUseDoesNotAllocate(t *testing.T) {
	var v wirebuf.View
	for _, memory := range []pi.Layout{pi.DataOnly, pi.Interleaved, pi.Separate} {
		for _, onWire := range []bool{false, true} {
			sig, mem := signature(memory, onWire, 512), make([]byte, 64*520) // whole blocks in any layout
			list, tuples := [][]byte{mem[:700], mem[700:]}, make([]byte, 65*pi.TupleLen)
			wire := make([]byte, sig.WireLen(len(mem)))
			if n := testing.AllocsPerRun(5, func() {
				reset(t, &v, list, tuples, sig)
				v.Gather(wire[:2077], 0)
				v.Gather(wire[2077:], 2077)
				v.Finish()
				reset(t, &v, list, tuples, sig)
				v.Place(wire[:2077], 0)
				v.Place(wire[9000:], 9000)
				v.Place(wire[2000:9000], 2000)
				v.Finish()
			}); n != 0 {
				t.Errorf("layout %d, wire %v: %v allocations", memory, onWire, n)
			}
		}
	}
}

// BenchmarkTransfer times one whole use, in segments as iWARP cuts them.
func BenchmarkTransfer(b *testing.B) {
	const segment = 65456
	for _, length := range []int{4096, 1 << 20} {
		for _, tc := range []struct {
			name string
			sig  *pi.Signature
		}{
			{"plain", new(pi.Signature)},
			{"data-512", signature(pi.DataOnly, true, 512)},
			{"data-4096", signature(pi.DataOnly, true, 4096)},
			{"separate-512", signature(pi.Separate, true, 512)},
		} {
			var v wirebuf.View
			list, tuples := [][]byte{noise(1, length)}, make([]byte, length/64)
			pi.Generate(signature(pi.Separate, true, 512).Params, list[0], tuples)
			wire := make([]byte, tc.sig.WireLen(length))
			reset(b, &v, list, tuples, tc.sig)
			v.Gather(wire, 0)
			run := func(name string, move func([]byte, int)) {
				b.Run(fmt.Sprintf("%d/%s/%s", length, tc.name, name), func(b *testing.B) {
					b.SetBytes(int64(length))
					for b.Loop() {
						reset(b, &v, list, tuples, tc.sig)
						for off := 0; off < len(wire); off += segment {
							move(wire[off:min(off+segment, len(wire))], off)
						}
						if res := v.Finish(); !res.OK() {
							b.Fatalf("%+v", res)
						}
					}
				})
			}
			run("gather", v.Gather)
			run("place", v.Place)
		}
	}
}
