package iwarp

import "github.com/iserctl/iserctl/verbs"

// message is an outgoing message, and how much of it is left to stage.
type message struct {
	header // of the next segment
	// The payload is in region, under the key source, or else in list.
	region *region
	source verbs.Key
	list   [][]byte
	off    int // of the next byte, in region or in list[0]
	left   int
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
		payload := free[lengthLen+headerLen:][:n]
		if m.region == nil {
			m.takeFromList(payload)
		} else if n, err = m.region.gather(payload, m, t.packer == nil); err != nil {
			return false, err
		}
		m.last = n == m.left
		m.encode(free[lengthLen:])
		t.commit(headerLen + n)
		m.left -= n
		m.addr, m.offset = m.addr+uint64(n), m.offset+uint32(n)
	}
	return true, nil
}

func (m *message) takeFromList(dst []byte) {
	for len(dst) > 0 {
		for m.off == len(m.list[0]) {
			m.list, m.off = m.list[1:], 0
		}
		n := copy(dst, m.list[0][m.off:])
		dst, m.off = dst[n:], m.off+n
	}
}
