package session

import (
	"slices"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	attributeMask = 0x07
)

// Task is one SCSI command.
type Task struct {
	device.Command
	// Slot is the Task's number, below Slots.
	Slot    int
	Buffers iserwire.Header
	// Unsolicited is the start of the write data, in wire form, which came without
	// being asked for. Unless there is a Signature, Data begins with it.
	Unsolicited []byte
	// DataSN is the Link's count of the command's Data-In or R2T PDUs.
	DataSN uint32

	ticket
	progress
}

// ITT returns the initiator's tag for the task.
func (t *Task) ITT() uint32 { return t.itt }

// whole reports whether t's data needs neither a transfer nor a conversion.
func (t *Task) whole() bool {
	return t.unpacked || len(t.Unsolicited) == t.DataLen && !t.Signature.Active()
}

// progress is how far a Task has come.
type progress struct {
	burst
	lane     *lane
	place    int // in Session.live
	buffer   []byte
	ordered  bool
	finished bool // it needs no execution
	unpacked bool // Unsolicited holds Data and Tuples, which have passed their checks
	admitted bool
	sending  bool // it counts towards Session.sending
	answered bool // its response is queued behind its data
	aborted  bool // it will get no response
}

// command starts the task for a SCSI Command.
func (s *Session) command(r *Request) {
	h := r.Header
	var buf [pdu.MaxCDBLen]byte
	cdb, err := h.CDB(r.AHS, &buf)
	switch {
	case err != nil:
		s.reject(h, pdu.RejectInvalidField)
		return
	case slices.Contains(s.tags, h.Get(pdu.ITT)):
		s.reject(h, pdu.RejectTaskInUse)
		return
	}
	t := s.newTask(s.accept(h))
	t.LUN, t.CDB, t.Expected = scsi.LUN(h.LUN()), scsi.NewCDB(cdb, nil), h.Get(pdu.EDTL)
	t.Read, t.Write = h.Flags()&pdu.FlagRead != 0, h.Flags()&pdu.FlagWrite != 0
	t.Buffers, t.Unsolicited, t.DataSN = r.Buffers, t.Unsolicited[:0], 0
	t.ordered = h.Flags()&attributeMask == pdu.FlagOrdered
	t.finished = s.cfg.Nexus.Prepare(&t.Command)
	t.collecting = s.announcesData(h)
	s.enqueue(t)
	switch late := s.cfg.MaxInline > 0 && t.lane.cleared.mayBeOlder(t, h, s.statSN); {
	case !s.comesWhole(t, r.Data):
		t.collect(r.Data, s.cfg.MaxImmediate)
	case late:
		t.Status, t.finished = scsi.StatusTaskAborted, true
	default:
		s.unpack(t, r.Data)
	}
}

// newTask cannot run out: the window and MaxImmediate bound the tasks without an
// answer, and move bounds those with one.
func (s *Session) newTask(tk ticket) *Task {
	t := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	t.ticket, t.progress = tk, progress{place: len(s.live)}
	s.live, s.tags = append(s.live, t), append(s.tags, tk.itt)
	return t
}

// conclude ends a task as far as the initiator can see.
func (s *Session) conclude(t *Task) {
	s.retire(t.ticket)
	last := len(s.live) - 1
	s.live[t.place], s.tags[t.place] = s.live[last], s.tags[last]
	s.live[t.place].place = t.place
	s.live, s.tags = s.live[:last], s.tags[:last]
	if t.admitted {
		t.lane.active--
		t.lane.barrier = t.lane.barrier && !t.ordered
	}
}

// response concludes t, and builds its SCSI Response in s.header (RFC 7143, 11.4).
func (s *Session) response(t *Task) (data []byte) {
	s.conclude(t)
	h := s.begin(pdu.OpResponse, t.itt)
	h.SetOutcome(0, uint8(t.Status))
	switch n, overflow := t.Residual(); {
	case overflow:
		h[1] |= pdu.FlagOverflow
		h.Set(pdu.Residual, n)
	case n > 0:
		h[1] |= pdu.FlagUnderflow
		h.Set(pdu.Residual, n)
	}
	if sense := t.Sense(); len(sense) > 0 {
		data = pdu.AppendSense(s.data, sense)
		h.SetDataLen(len(data))
	}
	return data
}

// end answers a task, if that is still to do, and frees it. Nothing may have
// access to its buffer any more.
func (s *Session) end(t *Task) {
	switch {
	case t.answered:
		s.lingering--
	case t.aborted:
		s.conclude(t)
		s.aborting--
		s.answerFences()
	default:
		s.cfg.Link.Respond(t, &s.header, s.response(t))
	}
	if t.sending {
		s.sending -= t.DataLen
	}
	s.returnBuffer(t)
	s.free = append(s.free, t)
}

// lendBuffer gives t its memory, and reports false if there is none now.
func (s *Session) lendBuffer(t *Task) bool {
	if t.whole() {
		t.Data, t.Tuples = t.Unsolicited[:t.DataLen], t.Unsolicited[t.DataLen:]
		return true
	}
	n := footprint(t.DataLen + t.TuplesLen)
	if !s.mayHold(t.lane, n) {
		return false
	}
	if t.buffer = s.cfg.Arena.TryGet(t.DataLen + t.TuplesLen); t.buffer == nil {
		return false
	}
	t.lane.held += n
	s.held += n
	t.Data, t.Tuples = t.buffer[:t.DataLen], t.buffer[t.DataLen:]
	if !t.Signature.Active() {
		copy(t.Data, t.Unsolicited)
	}
	return true
}

func (s *Session) returnBuffer(t *Task) {
	if t.buffer != nil {
		t.lane.held -= footprint(len(t.buffer))
		s.held -= footprint(len(t.buffer))
		s.cfg.Arena.Put(t.buffer)
		t.buffer = nil
	}
}
