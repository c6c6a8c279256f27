package spin

import (
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Outcome is that of one look.
type Outcome uint8

// The outcomes.
const (
	Nothing Outcome = iota
	More            // there was input, and there may be more
	Drained         // there was input, and any more will raise an event
	Done            // the wait is over
)

// A Look does what it can with a descriptor, without waiting. With last, a sleep
// follows unless it finds something. So that is when to ask for an event.
type Look func(fd uintptr, last bool) Outcome

const (
	// turnEvery is how many looks in vain may pass before other goroutines and processes get a turn.
	turnEvery = 16
	// yieldEvery is that for other processes in Adaptive mode, where cores are few.
	yieldEvery = 4
	// longStreak is how many looks without a sleep make a Waiter a danger to the others.
	longStreak = 64
	// maxVain has an Adaptive process leave a quiet source asleep while others are busy.
	maxVain = 2048
)

// Waiter is the Read or the Write of a syscall.RawConn, in the process's Mode. Deadlines
// and Close end a wait in any of them. One goroutine at a time may use it.
type Waiter struct {
	// Due, if set, says whether a sleeper has work, in place of its descriptor. Other goroutines call it.
	Due func() bool

	look   Look
	call   func(func(fd uintptr) bool) error
	step   func(fd uintptr) bool // bound once, so that Wait does not allocate
	events int16

	outcome      Outcome
	vain, streak int
	asleep       bool
	fd           int32
}

// Reading returns a Waiter for input.
func Reading(raw syscall.RawConn, look Look) *Waiter { return newWaiter(raw.Read, unix.POLLIN, look) }

// Writing returns a Waiter for room to write.
func Writing(raw syscall.RawConn, look Look) *Waiter { return newWaiter(raw.Write, unix.POLLOUT, look) }

func newWaiter(call func(func(fd uintptr) bool) error, events int16, look Look) *Waiter {
	w := &Waiter{look: look, call: call, events: events}
	w.step = w.lookOrSleep
	return w
}

// Wait looks until the outcome is Done. Unless the process polls, it does all of that inside one
// call of the RawConn, because each call forgets the events so far, and has to begin with a look.
func (w *Waiter) Wait() error {
	for {
		err := w.call(w.step)
		if w.wakeUp(); err != nil || w.outcome == Done {
			return err
		}
		w.pause()
	}
}

// lookOrSleep reports false to sleep until the next event.
func (w *Waiter) lookOrSleep(fd uintptr) bool {
	w.wakeUp()
	for last := !w.polls(); ; {
		if w.streak++; w.streak%longStreak == 0 {
			// An ordinary system call wakes the runtime's monitor, which sleeps through
			// raw ones. It then lets other goroutines have their turn.
			_, _, _ = unix.Syscall(unix.SYS_GETTID, 0, 0, 0)
		}
		if w.outcome = w.look(fd, last); w.outcome == Nothing {
			w.vain++
		} else {
			if w.vain = 0; mode() == Adaptive {
				adaptive.found()
			}
			last = last && !w.polls()
		}
		switch {
		case !last || w.outcome == Done:
			return true
		case w.outcome != More:
			if w.streak = 0; mode() != Never {
				w.fallAsleep(fd)
			}
			return false
		}
	}
}

func (w *Waiter) polls() bool {
	m := mode()
	return m == Always || m == Adaptive && w.vain < maxVain && adaptive.goesOn(w.vain > 0)
}

// pause comes between two looks.
func (w *Waiter) pause() {
	turn := w.vain%turnEvery == 0
	if w.vain > 0 && (turn || mode() == Adaptive && w.vain%yieldEvery == 0 && adaptive.isQuiet()) {
		YieldCore()
	}
	switch {
	case sleeperIsDue():
		makeWay()
	case turn || crowded.Load():
		runtime.Gosched()
	}
}

// YieldCore comes between two polls, since whoever we wait for may be waiting for this core.
func YieldCore() { _, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
