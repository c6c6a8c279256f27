package iscsi

import (
	"time"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// starvation is how many of its timeouts a command waits while only younger ones move.
	starvation = 2
	// longestLife ends a command whatever moves. A full queue fits in it at two commands a minute.
	longestLife = time.Hour
)

// gauge is the optional part of a Datamover, which describes it.
type gauge interface {
	Progress(commands []uint32) uint64
}

// progress gathers what has moved between two ticks. The I/O path only notes it,
// and the monitor extends the timers. The session's mutex guards it.
type progress struct {
	moved  bool   // something did
	named  bool   // a known command did
	oldest uint32 // the CmdSN of the oldest such command

	// The gauge's last readings, and room for the next.
	data           uint64
	commands, next []uint32
}

func (p *progress) note(cmdSN uint32) {
	if !p.named || pdu.Before(cmdSN, p.oldest) {
		p.oldest = cmdSN
	}
	p.moved, p.named = true, true
}

// readGauge notes the data that has moved, which is a sign of life too.
func (s *Session) readGauge() {
	g, ok := s.mover.(gauge)
	if !ok {
		return
	}
	p := &s.progress
	if p.next == nil {
		p.commands, p.next = make([]uint32, len(s.slots)), make([]uint32, len(s.slots))
	}
	if data := g.Progress(p.next); data != p.data {
		p.data, p.moved, s.heard = data, true, s.now
	}
	for i, n := range p.next {
		if n != p.commands[i] && s.slots[i].task != nil {
			p.note(s.slots[i].cmdSN)
			s.heard = s.now
		}
	}
	copy(p.commands, p.next)
}

// extendTimers starts every timer again if anything has moved since the last tick.
func (s *Session) extendTimers() {
	s.readGauge()
	p := &s.progress
	if !p.moved {
		return
	}
	s.escalation.extend(s.now)
	for i := range s.slots {
		sl := &s.slots[i]
		if sl.task == nil {
			continue
		}
		sl.due = s.now + tick(sl.task.timeout())
		switch {
		case !p.named:
		case !pdu.Before(sl.cmdSN, p.oldest): // its turn comes nearer
			sl.starved = never
		case sl.starved == never:
			sl.starved = s.now + starvation*tick(sl.task.timeout())
		}
	}
	p.moved, p.named = false, false
}

// start sets the timers of a command.
func (sl *slot) start(now tick) {
	sl.sent, sl.due, sl.starved = now, now+tick(sl.task.timeout()), never
}

// missed returns the time limit that a command is past, or 0.
func (sl *slot) missed(now tick) time.Duration {
	switch {
	case sl.task == nil:
	case now > sl.due:
		return sl.task.timeout()
	case now > sl.starved:
		return starvation * sl.task.timeout()
	case now > sl.sent+tick(longestLife):
		return longestLife
	}
	return 0
}
