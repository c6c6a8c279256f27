package tcplink

import (
	"math"

	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// burstsPerTurn bounds the send queue whatever MaxBurstLength is. With the
	// default, any read takes one turn.
	burstsPerTurn = 8
	// midTurn is the ID of every Message of a turn but the last, which has the slot.
	midTurn = math.MaxUint64
)

// sendData queues a turn of Data-In, one sequence for each burst (RFC 7143, 11.7).
// common has the fields that all of its PDUs share. The last takes on the response.
func (l *Link) sendData(t *session.Task, common, response *pdu.Header) {
	x, segment := &l.transfers[t.Slot], l.terms.MaxSegment
	for x.done < x.turnEnd {
		n := min(x.turnEnd-x.done, l.terms.MaxBurst)
		m := tcpwire.Message{Header: *common, Payload: x.next(n), Segment: segment, ID: midTurn}
		h := &m.Header
		h[0], h[1] = byte(pdu.OpDataIn), pdu.FlagFinal
		h.Set(pdu.TTT, pdu.NoTag)
		h.Set(pdu.DataSN, t.DataSN)
		h.Set(pdu.BufferOffset, uint32(x.done))
		t.DataSN += uint32((n + segment - 1) / segment)
		if x.done += n; x.done == x.turnEnd {
			m.ID = uint64(t.Slot)
		}
		if x.done == x.turnEnd && response != nil {
			h[1] = response.Flags() | pdu.FlagStatus
			h.SetOutcome(0, response.Status())
			h.Set(pdu.StatSN, response.Get(pdu.StatSN))
			h.Set(pdu.Residual, response.Get(pdu.Residual))
		}
		l.SendMessage(&m, nil)
	}
}
