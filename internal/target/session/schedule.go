package session

import (
	"errors"

	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const (
	// kickAfter is how many bytes are executed before they are sent on. Small
	// commands share a kick, and a large read leaves while it is in the cache. A deep
	// queue goes in several parts, so that the two ends work at once and not in turns.
	kickAfter = 64 << 10
	// maxSending stops reading ahead of a link that is behind. It would only
	// spread the data over more and colder buffers.
	maxSending = 2 * device.MaxTransfer
)

// schedule says where each task is. A command goes through these steps, and
// skips those that it does not need:
//
//	waiting → fetch its data → ready → execute, here or on a worker → send its data → end
//
// A turn of a transfer is stalled while the Link has no room for it.
type schedule struct {
	tasks []Task
	free  []*Task  // a stack, so that the same few stay in the cache
	live  []*Task  // those that are not concluded
	tags  []uint32 // of live

	lanes   []*lane // by unit, from -1 on; each is made on first use
	backed  []*lane // those in which tasks may be waiting
	stalled fifo.Queue[*Task]
	ready   fifo.Queue[*Task]

	workers, working int // the goroutines, and the sum over the lanes
	held             int // the sum over the lanes
	sending          int // bytes that were read and have not left
	lingering        int // tasks that are answered but not free
}

func (c *schedule) makeTasks(slots int) {
	c.tasks = make([]Task, slots)
	c.live, c.tags = make([]*Task, 0, slots), make([]uint32, 0, slots)
	for i := slots - 1; i >= 0; i-- {
		c.tasks[i].Slot = i
		c.free = append(c.free, &c.tasks[i])
	}
}

// Run does all that can be done without waiting, and kicks.
func (s *Session) Run() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.run()
}

// run is Run with the lock held. One goroutine at a time is inside, and others
// leave their work to it. That includes calls that come back from a Kick.
func (s *Session) run() {
	if s.running {
		return
	}
	s.running = true
	for !s.stopped {
		switch {
		case s.backlog >= kickAfter:
			s.kick()
		case s.ready.Len() > 0:
			s.execute(s.ready.Pop())
		case s.admit():
		case s.posted:
			s.kick()
		default:
			s.running = false
			return
		}
	}
}

func (s *Session) kick() {
	s.posted, s.backlog = false, 0
	last := s.loggedOut
	s.mu.Unlock()
	s.cfg.Link.Kick()
	s.mu.Lock()
	if last {
		s.cfg.LoggedOut()
	}
}

// mayGoOn reports whether the first task of a lane can stop waiting, and if so
// gives it its memory.
func (s *Session) mayGoOn(t *Task) bool {
	switch {
	case t.collecting, t.lane.barrier, t.ordered && t.lane.active > 0:
		return false
	case t.finished:
		return true
	}
	return (t.Dir != device.In || s.sending < maxSending) && s.lendBuffer(t)
}

// admit starts a waiting task, and reports whether it could.
func (s *Session) admit() bool {
	t := s.nextTurn()
	switch {
	case t == nil:
		return false
	case t.finished:
		s.end(t)
		return true
	}
	t.lane.active++
	t.admitted, t.lane.barrier = true, t.ordered
	if t.Dir == device.Out && !t.whole() {
		s.transfer(t)
	} else {
		s.execute(t)
	}
	return true
}

// execute does t's file I/O, or hands it to a worker if that would wait.
func (s *Session) execute(t *Task) {
	s.mu.Unlock()
	done := s.cfg.Nexus.TryExecute(&t.Command)
	s.mu.Lock()
	switch {
	case s.stopped:
	case done:
		s.executed(t)
	default:
		s.delegate(t)
	}
}

func (s *Session) executed(t *Task) {
	if err := t.Err(); err != nil {
		s.cfg.Errorf("file error on LUN %v: %v", t.LUN, err)
	}
	s.backlog += t.DataLen
	if t.aborted || t.Dir != device.In || t.Status != scsi.StatusGood {
		s.end(t)
		return
	}
	t.sending = true
	s.sending += t.DataLen
	s.transfer(t)
}

func (s *Session) transfer(t *Task) {
	s.cfg.Link.Start(t)
	if !s.move(t) {
		s.stalled.Push(t)
	}
}

// move queues the next turn of t's transfer, and reports false if it is stalled.
func (s *Session) move(t *Task) bool {
	step, err := s.cfg.Link.Plan(t)
	if err != nil {
		s.fail(err)
		return false
	}
	var response *pdu.Header
	switch {
	case step == Stalled:
		return false
	case step == Settled:
		s.turned(t)
		return true
	case step == Certain && s.lingering < s.cfg.Window:
		s.response(t)
		s.lingering++
		t.answered, response = true, &s.header
	}
	s.cfg.Link.Move(t, Numbers{s.statSN, s.expCmdSN, s.maxCmdSN}, response)
	s.posted = true
	return true
}

// Moved reports that a turn of the transfer in slot has ended. Call Run after a
// batch of them. A response that is due is queued at once, so that it can leave
// in the same system call as the data.
func (s *Session) Moved(slot int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return
	}
	s.turned(&s.tasks[slot])
	for !s.stopped && s.stalled.Len() > 0 && s.move(*s.stalled.At(0)) {
		s.stalled.Pop()
	}
}

// turned takes t on from the end of a turn.
func (s *Session) turned(t *Task) {
	over, bad, err := s.cfg.Link.Finish(t)
	switch condition, ok := errors.AsType[Condition](err); {
	case ok:
		t.failWith(condition)
		s.end(t)
	case err != nil:
		s.fail(err)
	case bad.Field != 0:
		s.failPI(t, bad)
		s.end(t)
	case t.aborted, over && t.Dir == device.In:
		s.end(t)
	case over:
		s.ready.Push(t)
	case !s.move(t): // it goes first, so that transfers end in the order they began
		s.stalled.Push(t)
	}
}

func (s *Session) failPI(t *Task, bad pi.Mismatch) {
	op := "write"
	if t.Dir == device.In {
		op = "read"
	}
	s.cfg.Errorf("PI error on LUN %v: op=%s lba=%d field=%v expected=%#04x actual=%#04x",
		t.LUN, op, t.FailPI(bad), bad.Field, bad.Expected, bad.Actual)
}
