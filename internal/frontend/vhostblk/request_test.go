package vhostblk

import (
	"testing"

	"github.com/iserctl/iserctl/block"
)

// FuzzDecode checks that a request names only what the guest has named, and only memory that it has brought.
func FuzzDecode(f *testing.F) {
	for _, kind := range []byte{typeRead, typeWrite, typeFlush, typeDiscard, typeWriteZeroes} {
		f.Add([]byte{kind, 8: 1, 16: 2, 24: 8, 31: 0}, uint32(16), uint32(0), false)
		f.Add([]byte{kind, 15: 0x80, 23: 0x80, 28: 1}, uint32(0), uint32(512), true)
	}
	f.Fuzz(func(t *testing.T, bytes []byte, out, in uint32, readOnly bool) {
		var h head
		var r block.Request
		copy(h[:], bytes)
		if h.decode(&r, &block.Geometry{Trim: true, WriteZeroes: true, ReadOnly: readOnly}, int(out), int(in)) != statusOK {
			return
		}
		sector, size := le.Uint64(h[8:]), int64(out)+int64(in)
		want := map[uint32]block.Op{typeRead: block.OpRead, typeWrite: block.OpWrite, typeDiscard: block.OpTrim, typeWriteZeroes: block.OpWriteZeroes}
		op, known := want[h.kind()]
		fits := op == block.OpRead && out == 0 || op == block.OpWrite && in == 0
		if h.hasRange() {
			sector, size, fits = le.Uint64(h[16:]), int64(le.Uint32(h[24:]))*512, out == 16 && in == 0 && !readOnly
		}
		if !known || !fits || r.Op != op || r.Off < 0 || uint64(r.Off)/512 != sector || r.Size != size {
			t.Errorf("% x with %d bytes and room for %d became %+v", h, out, in, r)
		}
	})
}
