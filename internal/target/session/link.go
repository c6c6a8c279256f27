package session

import (
	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

// Request is a PDU from the initiator.
type Request struct {
	Header    *pdu.Header
	AHS, Data []byte
	// Buffers is where the initiator keeps a command's data, on a transport that
	// says so. The session only hands it back, in the Task.
	Buffers iserwire.Header
}

// Step is what the next turn of a transfer will be.
type Step uint8

// The steps.
const (
	// Stalled means that the Link has no room until another turn ends.
	Stalled Step = iota
	// Open means that the status is not known before the turn has ended.
	Open
	// Certain means that the command is good if the link survives the turn.
	Certain
	// Settled means that no turn is needed: Finish has the outcome already.
	Settled
)

// Numbers are the session's sequence numbers, for the PDUs of a transfer.
type Numbers struct{ StatSN, ExpCmdSN, MaxCmdSN uint32 }

// Link is the transport of a session. No method blocks or keeps a header or its
// data. All but Kick are called with the session's lock held, which therefore
// guards the Link's own state, and never call the session.
//
// A transfer is Start and then turns of Plan, Move, [Session.Moved] and Finish.
// After a failure the Link stays silent until the session is closed.
type Link interface {
	// Send queues a PDU that is not about a SCSI command.
	Send(h *pdu.Header, data []byte)
	// Respond queues the SCSI Response to t.
	Respond(t *Task, h *pdu.Header, data []byte)

	// Start begins the transfer of t's data, less what came unsolicited.
	Start(t *Task)
	// Plan prepares a turn. Unless it is Stalled or Settled, Move follows at once.
	Plan(t *Task) (Step, error)
	// Move queues the turn, and behind it the response if that is not nil.
	Move(t *Task, now Numbers, response *pdu.Header)
	// Cancel gives up t's turn if it has one that can end at once, with no call of
	// Moved or Finish. It is called only from within Receive.
	Cancel(t *Task) bool
	// Finish reports whether the transfer is over, and any block that failed a check.
	// An error ends the session, unless it is a [Condition].
	Finish(t *Task) (over bool, bad pi.Mismatch, err error)

	// Kick starts what is queued. It may call the session.
	Kick()
	// Close ends the link; with a nil cause, only after what is queued has left.
	Close(cause error)
}
