// Package session is the target's side of the iSCSI full feature phase, for one
// connection at error recovery level 0: the CmdSN window, the life of each
// command, task management, SendTargets and logout. A [Link] moves the bytes.
//
// A session has no goroutine on its fast path. Events only queue work, and Run
// does it on the goroutine that delivered them. What would wait for a disk goes
// to the workers of its unit.
package session

import (
	"sync"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/mem"
)

// MaxImmediate is how many requests outside the window may await an answer.
const MaxImmediate = 4

// Slots returns the number of Tasks in a session. It exceeds the window because
// a command can be answered a while before its buffer is free.
func Slots(window int) int { return 2*window + MaxImmediate }

// Nexus executes commands, as a [device.Nexus] does.
type Nexus interface {
	Prepare(c *device.Command) (finished bool)
	TryExecute(c *device.Command) bool
	Execute(c *device.Command)
	HasLUN(lun scsi.LUN) bool
	ClearTaskSet(lun scsi.LUN) bool
	ResetLUN(lun scsi.LUN) bool
	Close()
}

// Config is what a session is made of.
type Config struct {
	login.Params
	// TargetName and Portal, which is "host:port", are the answer to SendTargets.
	TargetName, Portal string

	Window int
	Link   Link
	// SoleUnit promises that there will never be a second unit to leave memory to.
	SoleUnit bool
	// Nexus ends with the session. A discovery session has none.
	Nexus Nexus
	// Arena is for this session alone, and has room for device.MaxBuffer.
	Arena *mem.Arena
	// LoggedOut says that the Logout Response is on its way, and that nothing will
	// follow it. The Link is then the caller's to close. It must not block.
	LoggedOut func()
	// Errorf reports commands that failed on the data or the files. It must not block.
	Errorf func(format string, args ...any)
}

// Session is a session in the full feature phase. Any goroutine may call its
// methods, and only Close blocks.
type Session struct {
	cfg  Config
	work chan *Task // to the workers; it has room for every Task
	wg   sync.WaitGroup

	// mu guards what follows, and the Link. It is not held across file I/O or a Kick.
	mu      sync.Mutex
	stopped bool
	running bool // a goroutine is in run, and will see any new work
	posted  bool // the Link has something to kick
	backlog int  // data bytes executed since the last kick

	order
	schedule
	fences
	textExchange textExchange

	// Scratch for the PDU being built.
	header pdu.Header
	data   []byte
}

// New starts a session.
func New(cfg Config) *Session {
	s := &Session{cfg: cfg, work: make(chan *Task, Slots(cfg.Window)), data: make([]byte, 0, 2+device.MaxSenseLen)}
	s.order = order{statSN: cfg.StatSN, expCmdSN: cfg.CmdSN, maxCmdSN: cfg.CmdSN + uint32(cfg.Window) - 1}
	if cfg.Discovery {
		return s
	}
	s.makeTasks(Slots(cfg.Window))
	for range workersPerLane {
		s.startWorker()
	}
	return s
}

// Stop makes the session start nothing more and leave the Link alone.
func (s *Session) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
}

// fail ends the session for a fault of the link.
func (s *Session) fail(err error) {
	s.stopped = true
	s.cfg.Link.Close(err)
}

// Close waits for the session's file I/O and returns its buffers. Call it once,
// when the Link has made its last call and can reach no buffer. It reports
// whether the initiator had logged out.
func (s *Session) Close() (loggedOut bool) {
	s.Stop()
	close(s.work)
	s.wg.Wait()
	if !s.cfg.Discovery {
		s.cfg.Nexus.Close()
	}
	for i := range s.tasks {
		s.returnBuffer(&s.tasks[i])
	}
	return s.loggedOut
}

// begin starts a response in s.header. If it ends a request that took a place
// in the window, the caller has given that back.
func (s *Session) begin(op pdu.Opcode, itt uint32) *pdu.Header {
	h := &s.header
	h.Reset(op, pdu.FlagFinal)
	h.Set(pdu.ITT, itt)
	h.Set(pdu.StatSN, s.statSN)
	h.Set(pdu.ExpCmdSN, s.expCmdSN)
	h.Set(pdu.MaxCmdSN, s.maxCmdSN)
	s.statSN++
	s.posted = true
	return h
}

// send queues the response in s.header.
func (s *Session) send(data []byte) {
	s.header.SetDataLen(len(data))
	s.cfg.Link.Send(&s.header, data)
}
