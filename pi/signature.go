package pi

// Layout says where a buffer in memory keeps its tuples.
type Layout uint8

// The layouts of a buffer in memory.
const (
	DataOnly    Layout = iota // no tuples
	Interleaved               // block, tuple, block, tuple
	Separate                  // the tuples are in a buffer of their own
)

// Signature describes the protection work of one transfer. The difference
// between its two domains, memory and wire, picks the operation:
//
//	Memory        Wire   outbound      inbound
//	DataOnly      true   write insert  read strip
//	with tuples   true   write pass    read pass
//	with tuples   false  write strip   read insert
//
// Tuples that come from the source domain are checked, and tuples that only
// the destination has are generated. The zero Signature means no protection.
type Signature struct {
	Params
	Memory Layout
	Wire   bool // the wire carries a tuple behind each block
}

// Active reports whether either domain has tuples.
func (s *Signature) Active() bool { return s.Wire || s.Memory != DataOnly }

// WireLen returns the bytes on the wire for a data buffer of n bytes, which
// include the tuples if the buffer is Interleaved.
func (s *Signature) WireLen(n int) int {
	if !s.Active() {
		return n
	}
	stride := s.BlockSize
	if s.Memory == Interleaved {
		stride += TupleLen
	}
	if s.Wire {
		return n / stride * (s.BlockSize + TupleLen)
	}
	return n / stride * s.BlockSize
}
