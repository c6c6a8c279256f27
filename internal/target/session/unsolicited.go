package session

import (
	"slices"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// burst is the state of a write's first burst: the data that comes without being
// asked for, in the command or behind it (RFC 7143, 4.2.5.2).
type burst struct {
	collecting bool // Data-Out is still to come
	received   int  // bytes, also those that were dropped
	dataOutSN  uint32
}

// announcesData reports whether h is a command that has Data-Out behind it.
func (s *Session) announcesData(h *pdu.Header) bool {
	return h.Opcode() == pdu.OpCommand && h.Flags()&(pdu.FlagFinal|pdu.FlagWrite) == pdu.FlagWrite &&
		h.DataLen() < min(s.cfg.MaxUnsolicited, int(h.Get(pdu.EDTL)))
}

// collect adds data to t's first burst, which may have up to limit bytes.
func (t *Task) collect(data []byte, limit int) {
	switch t.received += len(data); {
	case len(data) == 0 || t.Status != scsi.StatusGood:
	case !t.Write || t.received > min(limit, int(t.Expected)):
		t.failWith(errUnsolicited)
	case t.Dir == device.Out:
		t.Unsolicited = append(t.Unsolicited, data[:min(len(data), t.WireLen()-len(t.Unsolicited))]...)
	}
}

// dataOut takes an unsolicited Data-Out. One that no task awaits is dropped: its
// command may have been rejected, ignored or aborted while it was on its way.
func (s *Session) dataOut(r *Request) {
	h, limit := r.Header, s.cfg.MaxUnsolicited
	i := slices.Index(s.tags, h.Get(pdu.ITT))
	if i < 0 || !s.live[i].collecting {
		return
	}
	t := s.live[i]
	if t.Status == scsi.StatusGood && !InSequence(h, t.dataOutSN, t.received) {
		t.failWith(ErrSequence)
	}
	t.dataOutSN++
	t.collect(r.Data, limit)
	t.collecting = h.Flags()&pdu.FlagFinal == 0
	if !t.collecting && t.Status == scsi.StatusGood && t.received < limit && int(t.Expected) > limit {
		t.failWith(ErrWrongAmount)
	}
}
