package iwarp

import (
	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/verbs"
)

// message is an outgoing message, and how much of it is left to stage.
type message struct {
	header // of the next segment
	// The payload is in region, under the key source, or else in list.
	region *region
	source verbs.Key
	stride int // wire bytes in a block of region; 0 without a signature
	list   [][]byte
	off    int // of the next byte, in region or in list[0]
	left   int
	tail   *wirebuf.Tail // follows list, if it is set
}

// encode stages segments of m until its end, or until the next does not fit.
// The CRC is taken over the staged copy, so it holds even if the memory changes.
func (t *transmitter) encode(m *message) (done bool, err error) {
	headerLen := m.size()
	for !m.last {
		room := t.room(fpduLen(headerLen + m.left))
		n := min(m.left, room-lengthLen-headerLen-crcLen)
		free := t.buf[t.staged:]
		if room == 0 || len(free) < t.marked(t.staged, fpduLen(headerLen+n)) {
			return false, nil
		}
		if t.packer == nil && n < m.left && m.stride != 0 {
			n -= n % m.stride // whole blocks take the fast path at both ends
		}
		m.last = n == m.left
		fpdu := free[:fpduLen(headerLen+n)]
		enclose(fpdu, headerLen+n)
		m.encode(fpdu[lengthLen:])
		sum, payload := crc.Update(0, fpdu[:lengthLen+headerLen]), fpdu[lengthLen+headerLen:][:n]
		if m.tail != nil {
			sum = m.takeWithTail(payload, sum)
		} else if m.region == nil {
			sum = m.takeFromList(payload, sum)
		} else if sum, err = m.region.gather(payload, m, sum); err != nil {
			return false, err
		}
		t.commit(headerLen+n, sum)
		m.left -= n
		m.addr, m.offset = m.addr+uint64(n), m.offset+uint32(n)
	}
	return true, nil
}

// takeFromList fills dst, and continues the CRC sum over it.
func (m *message) takeFromList(dst []byte, sum uint32) uint32 {
	for len(dst) > 0 {
		for m.off == len(m.list[0]) {
			m.list, m.off = m.list[1:], 0
		}
		n := min(len(dst), len(m.list[0])-m.off)
		sum = crc.Send(sum, dst[:n], m.list[0][m.off:][:n])
		dst, m.off = dst[n:], m.off+n
	}
	return sum
}
