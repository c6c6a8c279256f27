package crc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestPlainPassMatchesCopyAndCRC32C(t *testing.T) {
	srcMem, dstMem := fill(fenced(t, 5*maxBlock), 7), fenced(t, 5*maxBlock)
	eachKernel(t, func(t *testing.T, k kernel) {
		rapid.Check(t, func(t *rapid.T) {
			n := rapid.IntRange(0, 34).Draw(t, "chunks")*chunk + rapid.IntRange(0, chunk-1).Draw(t, "rest")
			out, sum := rapid.Bool().Draw(t, "out"), rapid.Uint32().Draw(t, "sum")
			from, to := place(t, srcMem, n)
			src := srcMem[from:to]
			from, to = place(t, dstMem, n)
			wantMem := slices.Clone(fill(dstMem, 8))
			copy(wantMem[from:], src)
			wire, mem := towards(out, dstMem[from:to], src)
			if got, want := k.plain(out, sum, wire, mem), crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), src); got != want {
				t.Fatalf("got %#08x, want %#08x", got, want)
			}
			if !bytes.Equal(dstMem, wantMem) {
				t.Fatal("the copy is wrong, or wrote something else")
			}
		})
	})
}

// The layouts of a Run's memory.
const (
	dataOnly = iota
	interleaved
	separate
)

// checkRun moves blocks with these tags, after damage has changed their wire form, and
// compares all with the tables and hash/crc32. take returns the buffer for each of three uses.
func checkRun(t rapid.TB, k kernel, r Run, out bool, layout int, sum uint32, data []byte, damage func(wire []byte), take func(use, n int) []byte) {
	n, stride := r.Blocks, r.Size+tupleLen
	var wire []byte
	for i := range n {
		block := data[i*r.Size:][:r.Size]
		wire = binary.BigEndian.AppendUint16(append(wire, block...), updateTable(0, block))
		wire = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(wire, r.AppTag), r.RefTag+uint32(i)*r.Step)
	}
	stamped, made := slices.Clone(wire), out && layout == dataOnly
	if !made {
		damage(wire)
	}
	var mem, tuples []byte
	wantEscaped, wantOK := 0, true
	for i := range n {
		block, tuple := wire[i*stride:][:r.Size], wire[i*stride+r.Size:][:tupleLen]
		mem, tuples = append(mem, block...), append(tuples, tuple...)
		binary.BigEndian.PutUint16(stamped[i*stride+r.Size:], updateTable(0, block))
		switch got := binary.BigEndian.Uint64(tuple); {
		case made:
		case got&r.Escape == r.Escape:
			wantEscaped++
		case (got^binary.BigEndian.Uint64(stamped[i*stride+r.Size:]))&r.Compared != 0:
			wantOK = false
		}
	}
	r.DataStride, r.TupleStride = r.Size, tupleLen
	if layout == interleaved {
		mem, r.DataStride, r.TupleStride = wire, stride, stride
	}
	if made || layout == interleaved {
		tuples = nil
	}
	r.Wire, r.Data, r.Tuples = take(0, len(wire)), take(1, len(mem)), take(2, len(tuples))
	own := r.Tuples
	if out {
		copy(r.Data, mem)
		copy(own, tuples)
	} else {
		copy(r.Wire, wire)
	}
	if layout == interleaved {
		r.Tuples = r.Data[r.Size:]
	}
	got, escaped, ok := k.run(out, sum, &r)
	if want := crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), wire); got != want || escaped != wantEscaped || ok != wantOK {
		t.Fatalf("got %#08x, %d, %v; want %#08x, %d, %v", got, escaped, ok, want, wantEscaped, wantOK)
	}
	if !bytes.Equal(r.Wire, wire) || !bytes.Equal(r.Data, mem) || !bytes.Equal(own, tuples) {
		t.Fatal("the copy is wrong")
	}
}

func TestRunMatchesTablesAndCRC32C(t *testing.T) {
	const most = 3 * maxBlock
	data := fill(make([]byte, most), 9)
	mems := [][]byte{fenced(t, most+chunk), fenced(t, most+chunk), fenced(t, chunk)}
	eachKernel(t, func(t *testing.T, k kernel) {
		rapid.Check(t, func(t *rapid.T) {
			r := Run{
				Size:   rapid.SampledFrom([]int{512, 4096, 1536}).Draw(t, "size"),
				AppTag: rapid.Uint16().Draw(t, "app"), RefTag: -rapid.Uint32().Draw(t, "ref"), Step: rapid.Uint32Max(1).Draw(t, "step"),
			}
			r.Blocks = rapid.IntRange(1, most/r.Size).Draw(t, "blocks")
			r.Compared, r.Escape = Masks(rapid.Bool().Draw(t, "guard"), rapid.Uint16().Draw(t, "mask"), rapid.Bool().Draw(t, "checks ref"), r.Step == 0)
			damage := func(wire []byte) {
				for range rapid.IntRange(0, 3).Draw(t, "faults") {
					end := rapid.IntRange(1, r.Blocks).Draw(t, "block") * (r.Size + tupleLen)
					if rapid.Bool().Draw(t, "escape") {
						copy(wire[end-6:], bytes.Repeat([]byte{0xFF}, rapid.SampledFrom([]int{2, 6}).Draw(t, "ones")))
					} else {
						wire[end-rapid.IntRange(1, 12).Draw(t, "byte")] ^= 4
					}
				}
			}
			var around [][]byte
			take := func(use, n int) []byte {
				clear(mems[use])
				from, to := place(t, mems[use], n)
				around = append(around, mems[use][:from], mems[use][to:])
				return mems[use][from:to]
			}
			checkRun(t, k, r, rapid.Bool().Draw(t, "out"), rapid.IntRange(0, 2).Draw(t, "layout"), rapid.Uint32().Draw(t, "sum"), data, damage, take)
			if rest := slices.Concat(around...); !bytes.Equal(rest, make([]byte, len(rest))) {
				t.Fatal("the copy wrote outside its buffers")
			}
		})
	})
}

func FuzzPass(f *testing.F) {
	f.Add(fill(make([]byte, 1100), 10), uint32(0), uint32(0xFFFFFFFF), uint8(0), uint16(515))
	f.Add(fill(make([]byte, 8200), 11), uint32(7), uint32(9), uint8(0x17), uint16(3))
	f.Fuzz(func(t *testing.T, data []byte, sum, ref uint32, mode uint8, spoil uint16) {
		out := mode&1 != 0
		r := Run{Size: chunk << (mode >> 1 & 1 * 3), AppTag: uint16(sum), RefTag: ref, Step: uint32(mode >> 2 & 1)}
		r.Blocks = len(data) / r.Size
		r.Compared, r.Escape = Masks(true, spoil, true, r.Step == 0)
		for _, k := range supported() {
			dst := make([]byte, len(data))
			wire, mem := towards(out, dst, data)
			if k.plain(out, sum, wire, mem) != crc32.Update(sum, castagnoli, data) || !bytes.Equal(dst, data) {
				t.Fatalf("kernel %d: the plain pass is wrong", k)
			}
			if r.Blocks > 0 {
				checkRun(t, k, r, out, int(mode>>3)%3, sum, data,
					func(wire []byte) { wire[int(spoil)%len(wire)] ^= mode >> 5 }, func(_, n int) []byte { return make([]byte, n) })
			}
		}
	})
}

func TestPassSumsTheWireWhileMemoryChanges(t *testing.T) {
	eachKernel(t, func(t *testing.T, k kernel) {
		guest, wire := fenced(t, maxBlock)[:2*chunk], make([]byte, 2*(chunk+tupleLen))
		whileChanging(guest, func() {
			for _, out := range []bool{true, false} {
				r := Run{Blocks: 2, Size: chunk, Wire: wire, Data: guest, DataStride: chunk, TupleStride: tupleLen}
				r.Compared, r.Escape = Masks(true, 0, true, false)
				if !out {
					r.Tuples = make([]byte, 2*tupleLen)
				}
				sum, _, ok := k.run(out, 0, &r)
				if !ok || sum != Update(0, wire) || binary.BigEndian.Uint16(wire[chunk:]) != k.checksum(wire[:chunk]) {
					t.Fatal("a sum of blocks is that of other bytes")
				}
			}
			for _, out := range []bool{true, false} {
				if k.plain(out, 0, wire[:len(guest)], guest) != Update(0, wire[:len(guest)]) {
					t.Fatal("a plain sum is that of other bytes")
				}
			}
		})
	})
}

// BenchmarkPass moves 8 MiB of memory through a buffer of 256 KiB, as a connection does.
func BenchmarkPass(b *testing.B) {
	const cold, warm, frame = 8 << 20, 256 << 10, 60 << 10
	mem, buf := fill(make([]byte, cold), 12), make([]byte, warm)
	for _, k := range supported() {
		for _, size := range []int{0, 512, 4096} {
			for _, out := range []bool{true, false} {
				b.Run(fmt.Sprintf("kernel%d/block=%d/out=%v", k, size, out), func(b *testing.B) {
					r := Run{Size: size, DataStride: size, TupleStride: tupleLen, Escape: 1 << 32}
					if !out {
						r.Tuples = make([]byte, frame/chunk*tupleLen)
					}
					b.SetBytes(frame)
					for i := 0; b.Loop(); i++ {
						r.Wire, r.Data = buf[i%4*warm/4+16:], mem[i%(cold/frame)*frame:][:frame]
						if size == 0 {
							k.plain(out, 0, r.Wire[:frame], r.Data)
						} else {
							r.Blocks = frame / size
							k.run(out, 0, &r)
						}
					}
				})
			}
		}
	}
}
