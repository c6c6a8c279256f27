package session

import (
	"slices"

	"github.com/iserctl/iserctl/internal/base/fifo"
)

// workersPerLane is how many commands of one unit are in file I/O at once.
const workersPerLane = 8

// lane is the session's task set for one unit. Each has its own queues and workers
// and leaves memory to the others, so a disk that hangs stops only its own commands.
type lane struct {
	waiting  fifo.Queue[*Task] // for unsolicited data, for memory, or for an ORDERED command
	unserved fifo.Queue[*Task] // for a worker

	listed  bool // in schedule.backed
	active  int  // live tasks that are past waiting
	barrier bool // one of them is ORDERED
	working int  // tasks that a worker has or is about to get
	held    int  // bytes of the arena

	cleared lastClear
}

// laneOf returns the lane of a prepared task. Those for a missing LUN share one.
func (s *Session) laneOf(t *Task) *lane {
	for len(s.lanes) <= t.Unit()+1 {
		s.lanes = append(s.lanes, nil)
	}
	l := &s.lanes[t.Unit()+1]
	if *l == nil {
		*l = new(lane)
	}
	return *l
}

// enqueue makes t wait for its turn in its lane.
func (s *Session) enqueue(t *Task) {
	t.lane = s.laneOf(t)
	t.lane.waiting.Push(t)
	s.list(t.lane)
}

func (s *Session) list(l *lane) {
	if !l.listed && l.waiting.Len() > 0 {
		l.listed, s.backed = true, append(s.backed, l)
	}
}

// nextTurn removes and returns a waiting task that can go on, with its memory if
// it needs any. The lanes take turns.
func (s *Session) nextTurn() *Task {
	for i, l := range s.backed {
		if l.waiting.Len() > 0 && s.mayGoOn(*l.waiting.At(0)) {
			t := l.waiting.Pop()
			l.listed, s.backed = false, slices.Delete(s.backed, i, i+1)
			s.list(l)
			return t
		}
	}
	return nil
}

// footprint returns what a buffer of n bytes takes of the arena.
func footprint(n int) int {
	const page = 4096
	return (n + page - 1) / page * page
}

// mayHold lets a lane have one buffer, or as much memory as then stays free. So
// the first to hang keeps half of the arena at most, and the second a quarter.
func (s *Session) mayHold(l *lane, n int) bool {
	return l.held == 0 || s.cfg.SoleUnit || l.held+n <= len(s.cfg.Arena.Bytes())-s.held-n
}

// delegate hands t to a worker, now or when its lane has one to spare.
func (s *Session) delegate(t *Task) {
	if t.lane.working == workersPerLane {
		t.lane.unserved.Push(t)
		return
	}
	t.lane.working++
	if s.working++; s.working > s.workers {
		s.startWorker()
	}
	s.work <- t
}

// startWorker starts a worker, which stays until the session ends.
func (s *Session) startWorker() {
	s.workers++
	s.wg.Go(func() {
		for t := range s.work {
			s.serve(t)
		}
	})
}

func (s *Session) serve(t *Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped && !t.aborted {
		s.mu.Unlock()
		s.cfg.Nexus.Execute(&t.Command)
		s.mu.Lock()
	}
	if s.stopped {
		return
	}
	t.lane.working--
	s.working--
	if l := t.lane; l.unserved.Len() > 0 {
		s.delegate(l.unserved.Pop())
	}
	s.executed(t)
	s.run()
}
