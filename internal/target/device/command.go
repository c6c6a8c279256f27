package device

import (
	"errors"
	"syscall"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// Direction is the way a command's data moves.
type Direction uint8

// The directions, named from the initiator's side as in SAM.
const (
	None Direction = iota
	In             // to the initiator, after Execute
	Out            // from the initiator, before Execute
)

// MaxSenseLen is the size of the longest sense data, in bytes.
const MaxSenseLen = 20

// Command is one SCSI command. The transport allocates it once and reuses it;
// Prepare resets all that the transport does not set. One goroutine at a time
// may use it.
type Command struct {
	// The transport sets these before Prepare.
	LUN         scsi.LUN
	CDB         scsi.CDB
	Expected    uint32 // the initiator's transfer length, in wire bytes
	Read, Write bool   // the directions that the initiator announced

	// Prepare sets the plan.
	Plan

	// The transport lends at least DataLen and TuplesLen bytes for Execute. They
	// may hold stale data, and after a status that is not good they still may.
	Data, Tuples []byte

	// Status is the result, together with Sense and Residual.
	Status scsi.Status

	state
	senseBuf [MaxSenseLen]byte
}

// Plan is the transfer that a command needs. Execute does not change it.
type Plan struct {
	Dir       Direction // None if and only if DataLen is 0
	DataLen   int
	TuplesLen int
	// Signature is how Data and Tuples cross the wire: the transport checks,
	// interleaves, strips and generates as it says. If it is not Active, there
	// are no tuples and Data crosses as it is.
	Signature pi.Signature
}

// WireLen returns the bytes to move. It is never more than Expected. If it is
// less for an Out command, the transport drops whatever else the initiator sends.
func (p *Plan) WireLen() int { return p.Signature.WireLen(p.DataLen) }

// state is what the device keeps between the steps of a command.
type state struct {
	nexus  *Nexus
	unit   *unit  // nil for a missing LUN
	link   *link  // to unit
	clears uint32 // of the link, at Prepare
	need   need

	// run executes the command, and is nil if Prepare finished it or it failed.
	// Unless wait is set, it returns false instead of blocking.
	run     func(c *Command, wait bool) bool
	rw      scsi.RW
	reply   []byte
	partial pi.Params // the checks of runPartialRead
	victims []*link   // of PREEMPT AND ABORT

	residual int64 // Expected less the bytes that the CDB asks for
	senseLen int
	err      error
}

// Unit returns a small number that stands for a prepared command's unit, or -1 for a
// missing LUN. A later unit may get the number of one that was removed and drained.
func (c *Command) Unit() int {
	if c.unit == nil {
		return -1
	}
	return c.unit.slot
}

// Clears returns a number that changes whenever the task set of a prepared command is
// cleared, or its LUN is served anew.
func (c *Command) Clears() uint32 { return c.clears }

// Sense returns the sense data, which is empty unless Status is CHECK CONDITION.
// It points into c.
func (c *Command) Sense() []byte { return c.senseBuf[:c.senseLen] }

// Residual returns how many bytes of Expected were not moved, or with overflow
// how many more the command had to move. A command with tuples on the wire
// never has one.
func (c *Command) Residual() (n uint32, overflow bool) {
	if c.residual < 0 {
		return uint32(-c.residual), true
	}
	return uint32(c.residual), false
}

// Err returns the file error that failed the command, if any, for the log.
func (c *Command) Err() error { return c.err }

// FailPI ends a command whose transfer found m. It returns the block's LBA.
func (c *Command) FailPI(m pi.Mismatch) (lba uint64) {
	code := scsi.CodeGuardCheck
	switch m.Field {
	case pi.FieldAppTag:
		code = scsi.CodeAppTagCheck
	case pi.FieldRefTag:
		code = scsi.CodeRefTagCheck
	}
	lba = c.rw.LBA + uint64(m.Block)
	c.Fail(scsi.Sense{Key: scsi.KeyAbortedCommand, Code: code, HasInfo: true, Info: lba})
	c.residual = 0
	return lba
}

// Fail ends a prepared command with CHECK CONDITION. The transport may use it
// for a fault of its own, such as a bad digest.
func (c *Command) Fail(s scsi.Sense) {
	c.abort()
	c.Status = scsi.StatusCheckCondition
	c.senseLen = len(s.Append(c.senseBuf[:0], false))
}

func (c *Command) abort() {
	c.Status, c.run, c.residual = scsi.StatusTaskAborted, nil, 0
	// Linux reads a residual as data bytes, and turns one that counts tuples too
	// into an error that hides the sense data.
	rw, _ := c.CDB.RW()
	same, _ := sameOf(&c.CDB)
	if rw.Protect == scsi.ProtectNone && same.Protect == scsi.ProtectNone && c.Dir != Out {
		c.residual = int64(c.Expected)
	}
}

// refuse ends the command with ILLEGAL REQUEST.
func (c *Command) refuse(code scsi.Code) {
	c.Fail(scsi.Sense{Key: scsi.KeyIllegalRequest, Code: code})
}

// refuseField refuses the CDB and points at one of its bytes (SPC-4, 4.5.2.4.2).
// Initiators take a refusal that points nowhere for an unknown service action.
func (c *Command) refuseField(offset byte) {
	c.refuse(scsi.CodeInvalidFieldInCDB)
	c.senseBuf[15], c.senseBuf[17] = 0xc0, offset
}

// finishIO turns the outcome of file I/O into the result. It reports false if
// the I/O did not happen because it would have waited.
func (c *Command) finishIO(err error, code scsi.Code) bool {
	switch {
	case err == nil:
		return true
	case errors.Is(err, store.ErrWouldBlock):
		return false
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		c.Fail(scsi.Sense{Key: scsi.KeyDataProtect, Code: scsi.CodeNoSpace})
	default:
		c.Fail(scsi.Sense{Key: scsi.KeyMediumError, Code: code})
	}
	c.err = err
	return true
}

// expect sets the residual for a CDB that asks to move n wire bytes in dir, and
// returns how many of them the initiator allows. Unless the initiator announced
// a read, it allows none to be read. Any other wrong direction refuses the command.
func (c *Command) expect(dir Direction, n int) (allowed int, ok bool) {
	if dir == In && !c.Read && n > 0 {
		c.residual = -int64(n)
		return 0, true
	}
	c.residual = int64(c.Expected) - int64(n)
	allowed = int(min(int64(n), int64(c.Expected)))
	if allowed > 0 && (c.Read != (dir == In) || c.Write != (dir == Out)) {
		c.refuse(scsi.CodeInvalidFieldInIU)
		return 0, false
	}
	return allowed, true
}

// receive plans to take a parameter list of n bytes, which is more than 0.
func (c *Command) receive(n int, run func(*Command, bool) bool) {
	switch allowed, ok := c.expect(Out, n); {
	case !ok:
	case allowed < n:
		c.refuse(scsi.CodeInvalidFieldInIU)
	default:
		c.Dir, c.DataLen, c.run = Out, n, run
	}
}

// answer plans to send data, cut to the CDB's allocation length.
func (c *Command) answer(data []byte, allocation uint32) {
	n, _ := c.expect(In, int(min(int64(len(data)), int64(allocation))))
	if n > 0 {
		c.Dir, c.DataLen, c.reply, c.run = In, n, data, runAnswer
	}
}

func runAnswer(c *Command, _ bool) bool {
	copy(c.Data[:c.DataLen], c.reply)
	return true
}
