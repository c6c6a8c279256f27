package pi

import "encoding/binary"

// Tuple is the protection information of one block.
type Tuple struct {
	Guard, AppTag uint16
	RefTag        uint32
}

// DecodeTuple returns the tuple in the first TupleLen bytes of b.
func DecodeTuple(b []byte) Tuple { return unpack(binary.BigEndian.Uint64(b)) }

// Encode writes t to the first TupleLen bytes of b.
func (t Tuple) Encode(b []byte) { binary.BigEndian.PutUint64(b, t.pack()) }

// pack returns t as one word, so that a single comparison covers every field.
func (t Tuple) pack() uint64 {
	return uint64(t.Guard)<<48 | uint64(t.AppTag)<<32 | uint64(t.RefTag)
}

func unpack(w uint64) Tuple { return Tuple{uint16(w >> 48), uint16(w >> 32), uint32(w)} }
