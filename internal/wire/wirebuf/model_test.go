package wirebuf_test

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
)

// transfer is the naive model: flat data and flat tuples, whatever the layout.
type transfer struct {
	sig          pi.Signature
	data, tuples []byte
}

func drawTransfer(t *rapid.T) transfer {
	var x transfer
	x.sig.Memory = rapid.SampledFrom([]pi.Layout{pi.DataOnly, pi.Interleaved, pi.Separate}).Draw(t, "memory")
	x.sig.Wire = rapid.Bool().Draw(t, "wire")
	x.sig.Params = pi.Params{
		Type:      rapid.SampledFrom([]pi.Type{pi.Type1, pi.Type2, pi.Type3}).Draw(t, "type"),
		BlockSize: rapid.SampledFrom([]int{512, 512, 4096}).Draw(t, "size"),
		RefTag:    rapid.Uint32().Draw(t, "ref"),
		AppTag:    rapid.Uint16Max(0xFFFE).Draw(t, "app"),
		AppMask:   rapid.Uint16().Draw(t, "mask"),
		Check:     7 - pi.Field(rapid.IntRange(0, 7).Draw(t, "unchecked")),
	}
	n := rapid.IntRange(1, 12).Draw(t, "blocks")
	x.data = noise(rapid.Uint64().Draw(t, "seed"), n*x.sig.BlockSize)
	x.tuples = make([]byte, n*pi.TupleLen)
	pi.Generate(x.sig.Params, x.data, x.tuples)
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, n-1), 0, 2).Draw(t, "escaped") {
		pi.Tuple{AppTag: 0xFFFF, RefTag: 0xFFFFFFFF}.Encode(x.tuples[i*pi.TupleLen:])
	}
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(x.tuples)-1), 0, 2).Draw(t, "damaged") {
		x.tuples[i] ^= 0x10
	}
	return x
}

func noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	r := rand.NewPCG(seed, 0)
	for i := range b {
		b[i] = byte(r.Uint64())
	}
	return b
}

// flat returns the blocks, with a tuple behind each if interleaved.
func (x transfer) flat(interleaved bool) []byte {
	var b []byte
	for i, block := range blocks(x.data, x.sig.BlockSize) {
		b = append(b, block...)
		if interleaved {
			b = append(b, x.tuples[i*pi.TupleLen:][:pi.TupleLen]...)
		}
	}
	return b
}

func blocks(b []byte, size int) [][]byte { return slices.Collect(slices.Chunk(b, size)) }

// parse is the inverse of flat. A stream without tuples gets generated ones.
func parse(sig pi.Signature, b []byte, interleaved bool) transfer {
	x := transfer{sig: sig}
	if !interleaved {
		x.data, x.tuples = b, make([]byte, len(b)/sig.BlockSize*pi.TupleLen)
		pi.Generate(sig.Params, x.data, x.tuples)
		return x
	}
	for _, block := range blocks(b, sig.BlockSize+pi.TupleLen) {
		x.data = append(x.data, block[:sig.BlockSize]...)
		x.tuples = append(x.tuples, block[sig.BlockSize:]...)
	}
	return x
}

func (x transfer) stride(interleaved bool) int {
	if interleaved {
		return x.sig.BlockSize + pi.TupleLen
	}
	return x.sig.BlockSize
}

func (x transfer) verify(n int) pi.Result {
	return pi.Verify(x.sig.Params, x.data[:n*x.sig.BlockSize], x.tuples)
}

// drawPoint draws from [0, n], mostly near the end of a block or in a tuple.
func drawPoint(t *rapid.T, n, stride int) int {
	p := rapid.IntRange(0, n/stride).Draw(t, "block") * stride
	switch rapid.IntRange(0, 2).Draw(t, "where") {
	case 1:
		p += rapid.IntRange(-10, 2).Draw(t, "near")
	case 2:
		p += rapid.IntRange(0, stride).Draw(t, "inside")
	}
	return min(max(p, 0), n)
}

type cut struct{ from, to int }

// drawPartition cuts [0, n) into pieces, in order. Some may be empty.
func drawPartition(t *rapid.T, n, stride int) []cut {
	points := []int{0, n}
	for range rapid.IntRange(0, 6).Draw(t, "points") {
		points = append(points, drawPoint(t, n, stride))
	}
	slices.Sort(points)
	var cuts []cut
	for i, to := range points[1:] {
		cuts = append(cuts, cut{points[i], to})
	}
	return cuts
}

// drawCuts draws what a peer may do: reorder, leave out, overlap and repeat.
func drawCuts(t *rapid.T, n, stride int) []cut {
	cuts := drawPartition(t, n, stride)
	if rapid.Bool().Draw(t, "reorder") {
		cuts = rapid.Permutation(cuts).Draw(t, "order")
	}
	if rapid.IntRange(0, 3).Draw(t, "hole") == 3 {
		i := rapid.IntRange(0, len(cuts)-1).Draw(t, "lost")
		cuts = slices.Delete(cuts, i, i+1)
	}
	for range rapid.IntRange(0, 2).Draw(t, "repeats") {
		a, b := drawPoint(t, n, stride), drawPoint(t, n, stride)
		cuts = slices.Insert(cuts, rapid.IntRange(0, len(cuts)).Draw(t, "when"), cut{min(a, b), max(a, b)})
	}
	return cuts
}

// mapped resets v to a scattered copy of mem, and returns a function that reads it back.
func mapped(t *rapid.T, v *wirebuf.View, x transfer, mem, tuples []byte) func() []byte {
	skipped := noise(1, rapid.IntRange(0, 70).Draw(t, "offset"))
	var list [][]byte
	for _, c := range drawPartition(t, len(mem), x.stride(x.sig.Memory == pi.Interleaved)) {
		list = append(list, slices.Clone(mem[c.from:c.to]))
	}
	list[0] = slices.Concat(skipped, list[0])
	lent, sig := slices.Clone(list), x.sig
	var tupleList [][]byte
	for _, c := range drawPartition(t, len(tuples), pi.TupleLen) {
		tupleList = append(tupleList, tuples[c.from:c.to:c.to])
	}
	if err := v.Reset(lent, len(skipped), tupleList[0], &sig, tupleList[1:]...); err != nil {
		t.Fatal(err)
	}
	clear(tupleList)
	clear(lent)
	sig = pi.Signature{}
	return func() []byte {
		b, ok := bytes.CutPrefix(slices.Concat(list...), skipped)
		if !ok {
			t.Fatal("the bytes before the offset changed")
		}
		return b
	}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func TestGatherMatchesModelForAnyCuts(t *testing.T) {
	var v wirebuf.View
	rapid.Check(t, func(t *rapid.T) {
		x := drawTransfer(t)
		mem := x.flat(x.sig.Memory == pi.Interleaved)
		tuples := slices.Clone(x.tuples)
		memory := mapped(t, &v, x, mem, tuples)
		wire := x.flat(x.sig.Wire)
		if x.sig.Memory == pi.DataOnly {
			wire = parse(x.sig, x.data, false).flat(x.sig.Wire)
		}
		if v.Len() != len(wire) {
			t.Fatalf("Len() = %d, want %d", v.Len(), len(wire))
		}
		stride, touched := x.stride(x.sig.Wire), 0
		for _, c := range drawCuts(t, len(wire), stride) {
			got := noise(2, c.to-c.from)
			if rapid.Bool().Draw(t, "plain") {
				v.Gather(got, c.from)
			} else if v.GatherSum(got, c.from, 7) != crc32.Update(7, castagnoli, got) {
				t.Fatalf("wrong CRC32C of %v", c)
			}
			if !bytes.Equal(got, wire[c.from:c.to]) {
				t.Fatalf("wrong bytes in %v", c)
			}
			if c.to > c.from {
				touched = max(touched, (c.to+stride-1)/stride)
			}
		}
		var want pi.Result
		if x.sig.Memory != pi.DataOnly {
			want = x.verify(touched)
		}
		if got := v.Finish(); got != want {
			t.Fatalf("Finish() = %+v, want %+v", got, want)
		}
		if !bytes.Equal(memory(), mem) || !bytes.Equal(tuples, x.tuples) {
			t.Fatal("Gather changed memory")
		}
	})
}

func TestPlaceMatchesModelForAnyCuts(t *testing.T) {
	var v wirebuf.View
	rapid.Check(t, func(t *rapid.T) {
		x := drawTransfer(t)
		interleaved := x.sig.Memory == pi.Interleaved
		stale := transfer{x.sig, noise(3, len(x.data)), noise(4, len(x.tuples))}
		tuples := slices.Clone(stale.tuples)
		memory := mapped(t, &v, x, stale.flat(interleaved), tuples)

		sent, wire := x.flat(x.sig.Wire), stale.flat(x.sig.Wire)
		arrived := make([]bool, len(wire)+1)
		stride := x.stride(x.sig.Wire)
		for _, c := range drawCuts(t, len(wire), stride) {
			src := slices.Clone(sent[c.from:c.to])
			if len(src) > 0 && rapid.IntRange(0, 4).Draw(t, "spoil") == 4 {
				src[rapid.IntRange(0, len(src)-1).Draw(t, "at")] ^= 1
			}
			copy(wire[c.from:], src)
			for i := range src {
				arrived[c.from+i] = true
			}
			// A peer that may also read must not be able to sway the result.
			read := cut{}
			if len(src) > 0 && rapid.IntRange(0, 4).Draw(t, "read") == 4 {
				read = rapid.SampledFrom(drawPartition(t, len(wire), stride)).Draw(t, "cut")
			}
			v.Gather(make([]byte, read.to-read.from), read.from)
			pad, sum, summed := make([]byte, len(src)%4), crc32.Update(7, castagnoli, src), true
			switch rapid.IntRange(0, 2).Draw(t, "call") {
			case 0:
				v.Place(src, c.from)
			case 1:
				summed = v.PlaceSum(src, c.from, 7) == sum
			case 2:
				summed = v.PlaceIntact(src, c.from, 7, pad, crc32.Update(sum, castagnoli, pad))
			}
			if !summed {
				t.Fatalf("wrong CRC32C of %v", c)
			}
			v.Gather(make([]byte, read.to-read.from), read.from)
			clear(src)
			if got, want := v.Filled(), slices.Index(arrived, false); got != want {
				t.Fatalf("Filled() = %d after %v, want %d", got, c, want)
			}
		}

		whole := v.Filled() / stride
		model := parse(x.sig, wire, x.sig.Wire)
		var want pi.Result
		if x.sig.Wire {
			want = model.verify(whole)
		}
		if got := v.Finish(); got != want {
			t.Fatalf("Finish() = %+v, want %+v", got, want)
		}
		got := transfer{x.sig, memory(), tuples}
		if interleaved {
			got = parse(x.sig, got.data, true)
		}
		if !bytes.Equal(got.data, model.data) {
			t.Fatal("wrong data in memory")
		}
		n := len(model.tuples)
		if !x.sig.Wire {
			n = whole * pi.TupleLen
		}
		if x.sig.Memory != pi.DataOnly && !bytes.Equal(got.tuples[:n], model.tuples[:n]) {
			t.Fatal("wrong tuples in memory")
		}
		if x.sig.Memory != pi.Separate && !bytes.Equal(tuples, stale.tuples) {
			t.Fatal("a tuple buffer that the layout does not use changed")
		}
	})
}

func TestDamagedBytesNeitherArriveNorAreChecked(t *testing.T) {
	var v wirebuf.View
	rapid.Check(t, func(t *rapid.T) {
		x := drawTransfer(t)
		interleaved, stride := x.sig.Memory == pi.Interleaved, x.stride(x.sig.Wire)
		memory := mapped(t, &v, x, make([]byte, len(x.flat(interleaved))), make([]byte, len(x.tuples)))
		wire := x.flat(x.sig.Wire)
		arrived := make([]bool, len(wire)+1)
		cuts := drawCuts(t, len(wire), stride)
		cuts = cuts[:rapid.IntRange(0, len(cuts)).Draw(t, "good")]
		for _, c := range cuts {
			v.Place(wire[c.from:c.to], c.from)
			copy(arrived[c.from:], slices.Repeat([]bool{true}, c.to-c.from))
		}
		filled, before := v.Filled(), memory()

		from := rapid.SampledFrom([]int{filled, filled, drawPoint(t, len(wire), stride)}).Draw(t, "from")
		bad := noise(5, max(drawPoint(t, len(wire), stride)-from, 0))
		if v.PlaceIntact(bad, from, 0, nil, crc32.Checksum(bad, castagnoli)^1) || v.Filled() != filled {
			t.Fatalf("damaged bytes arrived: Filled() went from %d to %d", filled, v.Filled())
		}
		for i, b := range memory() {
			block, at := i/x.stride(interleaved), i%x.stride(interleaved)
			if at < stride && arrived[block*stride+at] && b != before[i] {
				t.Fatalf("byte %d had arrived, and changed", i)
			}
		}
		var want pi.Result
		if x.sig.Wire {
			want = x.verify(filled / stride)
		}
		if got := v.Finish(); got != want {
			t.Fatalf("Finish() = %+v, want %+v", got, want)
		}
	})
}
