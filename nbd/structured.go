package nbd

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
)

// Structured replies. Each of ours is a single chunk, so every read keeps the rule of DF.
const (
	chunkMagic = 0x668e33ef
	chunkLen   = 20
	chunkDone  = 1 << 0

	chunkData        = 1
	chunkBlockStatus = 5
	chunkError       = 1<<15 | 1
	chunkErrorOffset = 1<<15 | 2
)

// encode sets the reply of s, which has its status. err is the reason for that, if it is known.
// Only reads and block status must have a structured reply; the others get one to name a bad block.
func (s *slot) encode(c *conn, err error) {
	switch {
	case !c.terms.structured:
		s.head = appendReply(s.short[:0], s.status, s.cookie)
	case s.status != statusOK:
		s.head = s.failure(c.disk, err)
	case s.cmd == cmdRead:
		s.head = binary.BigEndian.AppendUint64(appendChunk(s.short[:0], chunkData, s.cookie, 8+int(s.Size)), uint64(s.Off))
	case s.cmd == cmdBlockStatus:
		s.head = s.room.encode(s.cookie, s.Extents)
	default:
		s.head = appendReply(s.short[:0], statusOK, s.cookie)
	}
}

func appendChunk(b []byte, kind uint16, cookie uint64, size int) []byte {
	b = binary.BigEndian.AppendUint32(b, chunkMagic)
	b = binary.BigEndian.AppendUint16(b, chunkDone)
	b = binary.BigEndian.AppendUint16(b, kind)
	b = binary.BigEndian.AppendUint64(b, cookie)
	return binary.BigEndian.AppendUint32(b, uint32(size))
}

func (s *slot) failure(disk block.Disk, err error) []byte {
	kind, message, offset := uint16(chunkError), reasonOf(err), []byte(nil)
	if bad, ok := errors.AsType[block.BadBlockError](err); ok {
		// An offset outside the request would cost the connection.
		blockSize := int64(disk.Geometry().BlockSize)
		if n := bad.BadBlock(); n >= uint64(s.Off/blockSize) && n < uint64((s.Off+s.Size)/blockSize) {
			off := n * uint64(blockSize)
			kind, offset = chunkErrorOffset, binary.BigEndian.AppendUint64(nil, off)
			message = fmt.Sprintf("%s (LBA %d, offset %d)", message, n, off)
		}
	}
	if kind == chunkError && s.cmd != cmdRead && s.cmd != cmdBlockStatus {
		return appendReply(s.short[:0], s.status, s.cookie)
	}
	b := appendChunk(s.short[:0], kind, s.cookie, 6+len(message)+len(offset))
	b = binary.BigEndian.AppendUint32(b, uint32(s.status))
	b = binary.BigEndian.AppendUint16(b, uint16(len(message)))
	return append(append(b, message...), offset...)
}

// reasonOf returns the words for the kind of err. Its own could hold a target's text or address.
func reasonOf(err error) string {
	if err == nil {
		return ""
	}
	for _, kind := range []error{block.ErrProtection, block.ErrMedium, block.ErrReservation, block.ErrTransport, block.ErrShutdown} {
		if errors.Is(err, kind) {
			return kind.Error()
		}
	}
	return "the disk failed the request"
}
