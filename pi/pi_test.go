package pi_test

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/pi"
)

const all = pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag

// ramp returns 512-byte blocks that hold 0..255 twice. Their guard is 0x4F10.
func ramp(blocks int) []byte {
	b := make([]byte, blocks*512)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func unhex(t *testing.T, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestTupleIsBigEndian(t *testing.T) {
	wire, tuple := unhex(t, "0102 0304 05060708"), pi.Tuple{Guard: 0x0102, AppTag: 0x0304, RefTag: 0x05060708}
	if got := pi.DecodeTuple(wire); got != tuple {
		t.Errorf("DecodeTuple() = %x, want %x", got, tuple)
	}
	got := make([]byte, pi.TupleLen)
	if tuple.Encode(got); !bytes.Equal(got, wire) {
		t.Errorf("Encode() wrote %x, want %x", got, wire)
	}
}

func TestGeneratedTuples(t *testing.T) {
	for _, tc := range []struct {
		name string
		p    pi.Params
		want string
	}{
		{"type 1 is what LIO stores at LBA 8", pi.Params{Type: pi.Type1, RefTag: 8}, "4f10 0000 00000008"},
		{"type 1 wraps", pi.Params{Type: pi.Type1, RefTag: 0xFFFFFFFF, AppTag: 7}, "4f10 0007 ffffffff  4f10 0007 00000000"},
		{"type 2 counts", pi.Params{Type: pi.Type2, RefTag: 0xFF}, "4f10 0000 000000ff  4f10 0000 00000100"},
		{"type 3 does not count", pi.Params{Type: pi.Type3, RefTag: 5}, "4f10 0000 00000005  4f10 0000 00000005"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			want := unhex(t, tc.want)
			got := make([]byte, len(want))
			tc.p.BlockSize = 512
			if pi.Generate(tc.p, ramp(len(want)/pi.TupleLen), got); !bytes.Equal(got, want) {
				t.Errorf("got %x, want %x", got, want)
			}
		})
	}
}

func TestCheckRules(t *testing.T) {
	good, escaped := pi.Result{Verified: 1}, pi.Result{Escaped: 1}
	bad := func(f pi.Field, expected, actual uint32) pi.Result {
		return pi.Result{First: pi.Mismatch{Field: f, Expected: expected, Actual: actual}}
	}
	for _, tc := range []struct {
		name  string
		typ   pi.Type
		check pi.Field
		tuple string
		want  pi.Result
	}{
		{"a right tuple passes", pi.Type1, all, "4f10 1234 00000008", good},
		{"the guard comes first", pi.Type1, all, "4f11 0000 00000009", bad(pi.FieldGuard, 0x4F10, 0x4F11)},
		{"the application tag comes second", pi.Type1, all, "4f10 1334 00000009", bad(pi.FieldAppTag, 0x1234, 0x1334)},
		{"type 1 checks the reference tag", pi.Type1, all, "4f10 1234 80000008", bad(pi.FieldRefTag, 8, 0x80000008)},
		{"type 2 checks the reference tag", pi.Type2, all, "4f10 1234 00000009", bad(pi.FieldRefTag, 8, 9)},
		{"type 3 does not", pi.Type3, all, "4f10 1234 00000009", good},
		{"the mask hides bits", pi.Type1, all, "4f10 12ff 00000008", good},
		{"the guard check can be off", pi.Type1, all &^ pi.FieldGuard, "dead 1234 00000008", good},
		{"the application check can be off", pi.Type1, all &^ pi.FieldAppTag, "4f10 dead 00000008", good},
		{"the reference check can be off", pi.Type1, all &^ pi.FieldRefTag, "4f10 1234 0000dead", good},
		{"without checks nothing counts", pi.Type1, 0, "4f10 1234 00000008", pi.Result{}},
		{"type 1 escapes by the application tag", pi.Type1, all, "dead ffff 0000dead", escaped},
		{"type 2 escapes by the application tag", pi.Type2, all, "dead ffff 0000dead", escaped},
		{"an unchecked application tag still escapes", pi.Type1, pi.FieldGuard, "dead ffff 00000008", escaped},
		{"type 3 escapes by both tags", pi.Type3, all, "dead ffff ffffffff", escaped},
		{"type 3 not by the application tag", pi.Type3, all, "dead ffff fffffffe", bad(pi.FieldGuard, 0x4F10, 0xDEAD)},
		{"type 3 not by the reference tag", pi.Type3, all, "dead fffe ffffffff", bad(pi.FieldGuard, 0x4F10, 0xDEAD)},
		{"zeros are no escape", pi.Type1, pi.FieldRefTag, "0000 0000 00000000", bad(pi.FieldRefTag, 8, 0)},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p := pi.Params{Type: tc.typ, BlockSize: 512, RefTag: 8, AppTag: 0x1234, AppMask: 0xFF00, Check: tc.check}
			tuple := unhex(t, tc.tuple)
			if got := pi.Verify(p, ramp(1), tuple); got != tc.want {
				t.Errorf("Verify() = %+v, want %+v", got, tc.want)
			}
			if got := pi.Strip(p, make([]byte, 512), append(ramp(1), tuple...)); got != tc.want {
				t.Errorf("Strip() = %+v, want %+v", got, tc.want)
			}
		})
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for want, p := range map[string]pi.Params{
		"type 0":    {BlockSize: 512},
		"type 4":    {Type: 4, BlockSize: 512},
		"520 bytes": {Type: pi.Type1, BlockSize: 520},
		"0x8":       {Type: pi.Type1, BlockSize: 512, Check: 8},
	} {
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Validate() of %+v = %v, want a mention of %q", p, err, want)
		}
	}
}

func TestMisusePanicsBeforeWriting(t *testing.T) {
	p := pi.Params{Type: pi.Type1, BlockSize: 512}
	for name, call := range map[string]func(dst []byte){
		"invalid parameters": func(dst []byte) { pi.Insert(pi.Params{BlockSize: 512}, dst, ramp(1)) },
		"part of a block":    func(dst []byte) { pi.Insert(p, dst, ramp(2)[:513]) },
		"part of a tuple":    func(dst []byte) { pi.Strip(p, dst, ramp(3)[:1039]) },
		"short wire":         func(dst []byte) { pi.Insert(p, dst[:1039], ramp(2)) },
		"short data":         func(dst []byte) { pi.Strip(p, dst[:1023], ramp(3)[:1040]) },
		"short tuples":       func(dst []byte) { pi.Generate(p, ramp(2), dst[:15]) },
		"unknown layout":     func(dst []byte) { pi.Copy(p, pi.Buffer{Layout: 3, Data: dst}, pi.Buffer{Data: ramp(1)}) },
	} {
		t.Run(name, func(t *testing.T) {
			dst := make([]byte, 2048)
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
				if slices.Max(dst) != 0 {
					t.Error("the destination changed")
				}
			}()
			call(dst)
		})
	}
}

// modelTuple and modelVerify restate the rules, a block and a field at a time.
func modelTuple(p pi.Params, data []byte, i int) pi.Tuple {
	t := pi.Tuple{Guard: pi.Guard(data[i*p.BlockSize:][:p.BlockSize]), AppTag: p.AppTag, RefTag: p.RefTag}
	if p.Type != pi.Type3 {
		t.RefTag += uint32(i)
	}
	return t
}

func modelVerify(p pi.Params, data, tuples []byte) (res pi.Result) {
	for i := 0; i < len(tuples)/pi.TupleLen && p.Check != 0; i++ {
		got, want := pi.DecodeTuple(tuples[i*pi.TupleLen:]), modelTuple(p, data, i)
		var m pi.Mismatch
		switch {
		case got.AppTag == 0xFFFF && (p.Type != pi.Type3 || got.RefTag == 0xFFFFFFFF):
			res.Escaped++
		case p.Check&pi.FieldGuard != 0 && got.Guard != want.Guard:
			m = pi.Mismatch{Block: i, Field: pi.FieldGuard, Expected: uint32(want.Guard), Actual: uint32(got.Guard)}
		case p.Check&pi.FieldAppTag != 0 && got.AppTag&p.AppMask != want.AppTag&p.AppMask:
			m = pi.Mismatch{Block: i, Field: pi.FieldAppTag, Expected: uint32(want.AppTag), Actual: uint32(got.AppTag)}
		case p.Check&pi.FieldRefTag != 0 && p.Type != pi.Type3 && got.RefTag != want.RefTag:
			m = pi.Mismatch{Block: i, Field: pi.FieldRefTag, Expected: want.RefTag, Actual: got.RefTag}
		default:
			res.Verified++
		}
		if res.OK() {
			res.First = m
		}
	}
	return res
}

func layOut(l pi.Layout, size int, data, tuples []byte) pi.Buffer {
	b := pi.Buffer{Layout: l, Data: make([]byte, 0, len(data)+len(tuples))}
	for i := range len(data) / size {
		b.Data = append(b.Data, data[i*size:][:size]...)
		switch tuple := tuples[i*pi.TupleLen:][:pi.TupleLen]; l {
		case pi.Interleaved:
			b.Data = append(b.Data, tuple...)
		case pi.Separate:
			b.Tuples = append(b.Tuples, tuple...)
		case pi.DataOnly:
		}
	}
	return b
}

func TestEveryOperationMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := pi.Params{
			Type:      pi.Type(rapid.IntRange(1, 3).Draw(t, "type")),
			BlockSize: rapid.SampledFrom([]int{512, 512, 512, 4096}).Draw(t, "size"),
			RefTag:    rapid.OneOf(rapid.Uint32(), rapid.Uint32Min(0xFFFFFF80), rapid.Just[uint32](0xFFFFFFFF)).Draw(t, "ref"),
			AppTag:    rapid.OneOf(rapid.Uint16(), rapid.Uint16(), rapid.Just[uint16](0xFFFF)).Draw(t, "app"),
			AppMask:   rapid.Uint16().Draw(t, "mask"),
			Check:     all - pi.Field(rapid.IntRange(0, 7).Draw(t, "unchecked")),
		}
		n := rapid.SampledFrom([]int{130, 65, 64, 5, 1, 0}).Draw(t, "blocks")
		data, fresh := make([]byte, n*p.BlockSize), make([]byte, n*pi.TupleLen)
		_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "seed")}).Read(data)
		for i := range n {
			modelTuple(p, data, i).Encode(fresh[i*pi.TupleLen:])
		}
		stored := make([]byte, len(fresh))
		if pi.Generate(p, data, stored); !bytes.Equal(stored, fresh) {
			t.Fatal("Generate wrote wrong tuples")
		}
		for range rapid.IntRange(0, min(n, 4)).Draw(t, "changes") {
			tuple := stored[rapid.IntRange(0, n-1).Draw(t, "block")*pi.TupleLen:][:pi.TupleLen]
			if bit := rapid.IntRange(-1, 63).Draw(t, "bit"); bit < 0 {
				copy(tuple, bytes.Repeat([]byte{0xFF}, pi.TupleLen))
			} else {
				tuple[bit/8] ^= 1 << (bit % 8)
			}
		}
		checked := modelVerify(p, data, stored)
		if got := pi.Verify(p, data, stored); got != checked {
			t.Fatalf("Verify() = %+v, want %+v", got, checked)
		}

		layouts := []pi.Layout{pi.DataOnly, pi.Interleaved, pi.Separate}
		for _, from := range layouts {
			tuples, res := stored, checked
			if from == pi.DataOnly {
				tuples, res = fresh, pi.Result{}
			}
			src := layOut(from, p.BlockSize, data, tuples)
			for _, to := range layouts {
				want := layOut(to, p.BlockSize, data, tuples)
				dst := pi.Buffer{Layout: to, Data: make([]byte, len(want.Data)), Tuples: make([]byte, len(want.Tuples))}
				if got := pi.Copy(p, dst, src); got != res {
					t.Fatalf("layout %d to %d: Copy() = %+v, want %+v", from, to, got, res)
				}
				if !bytes.Equal(dst.Data, want.Data) || !bytes.Equal(dst.Tuples, want.Tuples) {
					t.Fatalf("layout %d to %d: wrong bytes", from, to)
				}
			}
		}
	})
}

func TestNothingAllocates(t *testing.T) {
	p := pi.Params{Type: pi.Type1, BlockSize: 512, Check: all}
	if n := testing.AllocsPerRun(10, func() {
		// On the stack, unless a call makes them escape.
		var data [2 * 512]byte
		var wire [2 * 520]byte
		var tuples [2 * pi.TupleLen]byte
		pi.Guard(data[:])
		pi.Generate(p, data[:], tuples[:])
		pi.Verify(p, data[:], tuples[:])
		pi.Insert(p, wire[:], data[:])
		wire[0]++
		pi.Strip(p, data[:], wire[:])
	}); n != 0 {
		t.Errorf("%v allocations, want none", n)
	}
}

func FuzzStrip(f *testing.F) {
	f.Add(append(ramp(1), 0x4F, 0x10, 0, 0, 0, 0, 0, 8), uint8(0), uint8(all), uint32(8), uint16(0), uint16(0xFFFF))
	f.Add(bytes.Repeat([]byte{0xFF}, 1040), uint8(2), uint8(all), uint32(0), uint16(0), uint16(0))
	f.Fuzz(func(t *testing.T, wire []byte, typ, check uint8, ref uint32, app, mask uint16) {
		p := pi.Params{Type: pi.Type(typ%3 + 1), BlockSize: 512, RefTag: ref, AppTag: app, AppMask: mask, Check: pi.Field(check) & all}
		wire = wire[:len(wire)/520*520]
		var data, tuples []byte
		for block := range slices.Chunk(wire, 520) {
			data, tuples = append(data, block[:512]...), append(tuples, block[512:]...)
		}
		dst := make([]byte, len(data))
		if got, want := pi.Strip(p, dst, wire), modelVerify(p, data, tuples); got != want || !bytes.Equal(dst, data) {
			t.Errorf("Strip() = %+v, want %+v; data equal: %v", got, want, bytes.Equal(dst, data))
		}
	})
}
