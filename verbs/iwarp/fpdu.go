package iwarp

import (
	"encoding/binary"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/verbs"
)

// An FPDU is a length, a DDP segment, a pad and a CRC (RFC 5044, 4.1).
const (
	lengthLen = 2
	crcLen    = 4

	// maxSegment is the longest segment that we send (RFC 5044, 3), and maxFPDU
	// the longest FPDU that a peer can.
	maxSegment = 64768
	maxFPDU    = lengthLen + 0xffff + 3 + crcLen
)

// The DDP and RDMAP headers (RFC 5041, 4; RFC 5040, 4).
const (
	taggedLen      = 14
	untaggedLen    = 18
	readRequestLen = 28

	flagTagged     = 0x80
	flagLast       = 0x40
	ddpVersion     = 0x01
	ddpVersionMask = 0x03

	rdmapVersion     = 0x40
	rdmapVersionMask = 0xc0
	opcodeMask       = 0x0f
)

// The RDMAP opcodes.
const (
	opWrite = iota
	opReadRequest
	opReadResponse
	opSend
	opSendInvalidate
	opSendSolicited
	opSendSolicitedInvalidate
	opTerminate
)

// The queues of untagged messages.
const (
	queueSend = iota
	queueRead
	queueTerminate
	numQueues
)

// fpduLen returns the size of the FPDU around a segment of n bytes.
func fpduLen(n int) int { return (lengthLen+n+3)&^3 + crcLen }

// segmentLen returns the length that the FPDU at the start of b declares.
func segmentLen(b []byte) int { return int(binary.BigEndian.Uint16(b)) }

// enclose puts the length in front of a segment of n bytes that is in place, and the pad behind it.
func enclose(fpdu []byte, n int) {
	binary.BigEndian.PutUint16(fpdu, uint16(n))
	clear(fpdu[lengthLen+n : len(fpdu)-crcLen])
}

// seal gives an FPDU its CRC, which covers its markers too.
func seal(fpdu []byte) {
	body := fpdu[:len(fpdu)-crcLen]
	binary.LittleEndian.PutUint32(fpdu[len(body):], crc.Update(0, body))
}

// intact reports whether an FPDU's CRC is right.
func intact(fpdu []byte) bool {
	body := fpdu[:len(fpdu)-crcLen]
	return crc.Update(0, body) == binary.LittleEndian.Uint32(fpdu[len(body):])
}

// damaged is the violation of an FPDU whose CRC is wrong.
func damaged(fpdu []byte) error { return violate(termCRC, "in an FPDU of %d bytes", len(fpdu)) }

// header is the DDP and RDMAP header of a segment.
type header struct {
	tagged, last bool
	opcode       uint8
	stag         verbs.Key // if untagged, the one to invalidate
	addr         uint64    // tagged only

	queue, msn, offset uint32 // untagged only
}

func (h *header) size() int {
	if h.tagged {
		return taggedLen
	}
	return untaggedLen
}

func (h *header) encode(b []byte) {
	b[0] = bit[uint8](h.tagged, flagTagged) | bit[uint8](h.last, flagLast) | ddpVersion
	b[1] = rdmapVersion | h.opcode
	binary.BigEndian.PutUint32(b[2:], uint32(h.stag))
	if h.tagged {
		binary.BigEndian.PutUint64(b[6:], h.addr)
		return
	}
	binary.BigEndian.PutUint32(b[6:], h.queue)
	binary.BigEndian.PutUint32(b[10:], h.msn)
	binary.BigEndian.PutUint32(b[14:], h.offset)
}

// decode reads the header of a segment, and ignores its reserved bits.
func (h *header) decode(b []byte) error {
	*h = header{tagged: len(b) > 0 && b[0]&flagTagged != 0}
	switch {
	case len(b) < h.size():
		return violate(termStream, "a segment of %d bytes has no room for its header", len(b))
	case b[0]&ddpVersionMask != ddpVersion && h.tagged:
		return violate(termTaggedVersion, "version %d", b[0]&ddpVersionMask)
	case b[0]&ddpVersionMask != ddpVersion:
		return violate(termUntaggedVersion, "version %d", b[0]&ddpVersionMask)
	case b[1]&rdmapVersionMask != rdmapVersion:
		return violate(termRDMAPVersion, "version %d", b[1]>>6)
	}
	h.last, h.opcode = b[0]&flagLast != 0, b[1]&opcodeMask
	h.stag = verbs.Key(binary.BigEndian.Uint32(b[2:]))
	if h.tagged {
		h.addr = binary.BigEndian.Uint64(b[6:])
		return nil
	}
	h.queue = binary.BigEndian.Uint32(b[6:])
	h.msn = binary.BigEndian.Uint32(b[10:])
	h.offset = binary.BigEndian.Uint32(b[14:])
	return nil
}

// readRequest is the payload of an RDMA Read Request (RFC 5040, 4.4).
type readRequest struct {
	sink, source         verbs.Key
	sinkAddr, sourceAddr uint64
	size                 uint32
}

func (r *readRequest) encode(b *[readRequestLen]byte) {
	binary.BigEndian.PutUint32(b[0:], uint32(r.sink))
	binary.BigEndian.PutUint64(b[4:], r.sinkAddr)
	binary.BigEndian.PutUint32(b[12:], r.size)
	binary.BigEndian.PutUint32(b[16:], uint32(r.source))
	binary.BigEndian.PutUint64(b[20:], r.sourceAddr)
}

func (r *readRequest) decode(b *[readRequestLen]byte) {
	r.sink, r.sinkAddr = verbs.Key(binary.BigEndian.Uint32(b[0:])), binary.BigEndian.Uint64(b[4:])
	r.size = binary.BigEndian.Uint32(b[12:])
	r.source, r.sourceAddr = verbs.Key(binary.BigEndian.Uint32(b[16:])), binary.BigEndian.Uint64(b[20:])
}
