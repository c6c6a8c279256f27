// Package iserwire encodes what iSER adds to iSCSI on the wire: the header in
// front of each PDU, and the private data of the connection handshake.
package iserwire

import (
	"encoding/binary"
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// HeaderLen is the size of the iSER header of a control PDU (RFC 7145, 9.2).
	HeaderLen = 28
	// MaxData is the largest data segment that we send or receive. The Linux
	// target's buffers have this size, whatever it negotiates.
	MaxData = 8192
	// MaxInline is the longest write, in wire bytes, that our two ends agree to carry in
	// its command: MaxData in the smallest blocks, each with its tuple.
	MaxInline = MaxData / 512 * (512 + pi.TupleLen)
	// MaxSoftInline takes its place in software, where no message buffer is pinned.
	// Longer writes cost the target more inline than by an RDMA Read.
	MaxSoftInline = 2 * MaxInline
	// MaxMessage is the size of the largest Send that a provider copies.
	MaxMessage = HeaderLen + pdu.HeaderLen + pdu.MaxAHSLen + MaxInline

	// WriteSTagAt is where the header has the write buffer, whose STag comes first.
	WriteSTagAt = 4
	// ReadSTagAt is the same for the read buffer.
	ReadSTagAt = 16

	opControl  = 0x10
	writeValid = 0x08
	readValid  = 0x04
)

// Buffer is a tagged buffer that the initiator advertises.
type Buffer struct {
	Valid bool
	STag  verbs.Key
	Base  uint64
}

// Header names the buffers that the target may reach for one command.
type Header struct {
	Write Buffer // the target reads write data from it
	Read  Buffer // the target writes read data to it
}

// Encode sets every byte of b, because send buffers are reused.
func (h *Header) Encode(b *[HeaderLen]byte) {
	*b = [HeaderLen]byte{0: opControl}
	if h.Write.Valid {
		b[0] |= writeValid
		h.Write.encode(b[WriteSTagAt:])
	}
	if h.Read.Valid {
		b[0] |= readValid
		h.Read.encode(b[ReadSTagAt:])
	}
}

// Decode reads the header at the start of a Send and returns the iSCSI PDU behind it.
func (h *Header) Decode(msg []byte) (rest []byte, err error) {
	if len(msg) < HeaderLen {
		return nil, fmt.Errorf("a message of %d bytes is shorter than the iSER header", len(msg))
	}
	if msg[0]&0xf0 != opControl {
		return nil, fmt.Errorf("iSER opcode %d is not an iSCSI PDU", msg[0]>>4)
	}
	h.Write.decode(msg[WriteSTagAt:], msg[0]&writeValid != 0)
	h.Read.decode(msg[ReadSTagAt:], msg[0]&readValid != 0)
	return msg[HeaderLen:], nil
}

func (f *Buffer) encode(b []byte) {
	binary.BigEndian.PutUint32(b, uint32(f.STag))
	binary.BigEndian.PutUint64(b[4:], f.Base)
}

func (f *Buffer) decode(b []byte, valid bool) {
	*f = Buffer{}
	if valid {
		*f = Buffer{true, verbs.Key(binary.BigEndian.Uint32(b)), binary.BigEndian.Uint64(b[4:])}
	}
}

// Flags in the first byte of the private data, from the InfiniBand iSER annex.
const (
	noZeroBased      = 0x80
	noSendInvalidate = 0x40
)

// Private returns the private data of a request or a reply. It always declines
// zero-based addressing, so the header carries each buffer's base.
func Private(sendInvalidate bool) []byte {
	if sendInvalidate {
		return []byte{noZeroBased, 0, 0, 0}
	}
	return []byte{noZeroBased | noSendInvalidate, 0, 0, 0}
}

// SendInvalidate reports whether a request's private data allows Send with
// Invalidate. Without any, a plain Send is the safe choice.
func SendInvalidate(private []byte) bool {
	return len(private) > 0 && private[0]&noSendInvalidate == 0
}
