package iscsi

import (
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// Task is one SCSI command. The caller allocates it and may use it again once
// it is done.
type Task struct {
	LUN scsi.LUN
	CDB scsi.CDB
	Transfer
	// Slow gives the command 4 minutes instead of 1, in which nothing need move.
	Slow bool
	// Ordered has the target run it only after every older command of the LUN (SAM-5, 8.4.3).
	Ordered bool
	// Done is called once, when nothing can reach the buffers any more. It runs
	// on a goroutine of the transport and must not block.
	Done func(*Task)

	// Err is nil if the target reported success. Otherwise it is a scsi.Sense, a
	// StatusError, a ResponseError or a *LostError. Success does not
	// say that all data moved or that it is right: Moved and PI do.
	Err error
	// Sent says that the command left for the target. After a *LostError, one that
	// did not is in no doubt.
	Sent bool
	// Moved counts the wire bytes, from the start, that the target says it moved
	// and that the transport did not miss.
	Moved int
	// Overflow says that the target had more to move than the buffer holds.
	Overflow bool
	// PI is the result of the initiator's own checks.
	PI pi.Result
	// Direct and Invalidation are those of the Placement, and zero without a response.
	Direct       int
	Invalidation Invalidation
}

// commandTimeout is how long a command waits while nothing moves. Linux waits 30 s,
// and then once more if the target answers pings (iscsi_eh_cmd_timed_out).
const commandTimeout = time.Minute

func (t *Task) timeout() time.Duration {
	if t.Slow {
		return 4 * commandTimeout
	}
	return commandTimeout
}

// StatusError is a SCSI status that is not success and has no sense data.
type StatusError scsi.Status

func (e StatusError) Error() string { return "the target answered " + scsi.Status(e).String() }

// ResponseError is an iSCSI response code that stands in place of a SCSI status (RFC 7143, 11.4.3).
type ResponseError uint8

func (e ResponseError) Error() string {
	return fmt.Sprintf("the target failed to run the command (iSCSI response %#02x)", uint8(e))
}

// LostError reports a session that ended before the target answered. The target
// may have run the command, or may still run it until the session is fenced.
type LostError struct{ Cause error }

func (e *LostError) Error() string { return "the connection was lost: " + e.Cause.Error() }

func (e *LostError) Unwrap() error { return e.Cause }

// encode builds the SCSI Command for t, without its tags and sequence numbers.
func (t *Task) encode(h *pdu.Header, buf *[pdu.MaxAHSLen]byte) (ahs []byte) {
	flags := uint8(pdu.FlagFinal | pdu.FlagSimple)
	if t.Ordered {
		flags = pdu.FlagFinal | pdu.FlagOrdered
	}
	switch {
	case t.DataLen() == 0:
	case t.Write:
		flags |= pdu.FlagWrite
	default:
		flags |= pdu.FlagRead
	}
	h.Reset(pdu.OpCommand, flags)
	h.SetLUN(uint64(t.LUN))
	h.Set(pdu.EDTL, uint32(t.WireLen()))
	return h.SetCDB(t.CDB.Bytes(), buf)
}

// settle fills in the results of t from its response (RFC 7143, 11.4).
func (t *Task) settle(h *pdu.Header, sense []byte, p Placement) {
	t.PI, t.Direct, t.Invalidation = p.PI, p.Direct, p.Invalidation
	t.Overflow = h.Flags()&pdu.FlagOverflow != 0
	t.Moved = t.WireLen()
	// gotgt gives the length of a short reply where the length of the rest belongs.
	backwards := !t.Write && p.Filled > 0 && p.Filled < t.Moved && h.Get(pdu.Residual) == uint32(p.Filled)
	if h.Flags()&pdu.FlagUnderflow != 0 && !backwards {
		t.Moved -= int(min(h.Get(pdu.Residual), uint32(t.Moved)))
	}
	if p.Filled >= 0 {
		t.Moved = min(t.Moved, p.Filled)
	}
	t.Err = verdict(h, sense)
}

func verdict(h *pdu.Header, senseData []byte) error {
	if h.Opcode() == pdu.OpResponse && h.Response() != 0 {
		return ResponseError(h.Response())
	}
	status := scsi.Status(h.Status())
	if status == scsi.StatusGood {
		return nil
	}
	if status == scsi.StatusCheckCondition {
		if sense, err := scsi.ParseSense(senseData); err == nil {
			if sense.Key == scsi.KeyRecoveredError && !sense.Deferred {
				return nil
			}
			return sense
		}
	}
	return StatusError(status)
}
