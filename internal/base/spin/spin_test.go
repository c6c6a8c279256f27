package spin

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func setMode(t *testing.T, m Mode) {
	Set(m, func(int) int { return 1 })
	t.Cleanup(func() {
		Set(Never, nil)
		adaptive = spell{}
	})
}

func pipe(t *testing.T) (raw syscall.RawConn, r, w *os.File) {
	r, w, err := os.Pipe()
	if err == nil {
		raw, err = r.SyscallConn()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close(); w.Close() })
	return raw, r, w
}

func TestAlwaysLooksWithNoEventUntilTheDeadlineOrClose(t *testing.T) {
	setMode(t, Always)
	for _, closing := range []bool{false, true} {
		raw, r, _ := pipe(t)
		looks, many, ended := 0, make(chan struct{}), make(chan error)
		go func() {
			ended <- Reading(raw, func(_ uintptr, last bool) Outcome {
				if looks++; looks == 3*turnEvery {
					close(many)
				}
				if last {
					t.Error("a look was told to prepare for sleep")
				}
				return Nothing
			}).Wait()
		}()
		if <-many; closing {
			r.Close()
		} else if err := r.SetReadDeadline(time.Unix(1, 0)); err != nil {
			t.Fatal(err)
		}
		if err := <-ended; err == nil || errors.Is(err, os.ErrDeadlineExceeded) == closing {
			t.Errorf("closing %v: Wait() = %v", closing, err)
		}
	}
}

func TestAdaptiveSleepsAfterALastLookAndIsSeenToBeDue(t *testing.T) {
	setMode(t, Adaptive)
	raw, _, w := pipe(t)
	var (
		inputs  int
		wasLast bool
		ended   = make(chan error)
		gate    = make(chan struct{})
	)
	// The sleeper stays listed until its next look, so this holds it before that.
	held := newWaiter(func(step func(uintptr) bool) error {
		return raw.Read(func(fd uintptr) bool {
			done := step(fd)
			if !done {
				<-gate
			}
			return done
		})
	}, unix.POLLIN, func(fd uintptr, last bool) Outcome {
		if wasLast = last; inputs == 0 { // which starts a spell
			inputs++
			return Drained
		}
		if n, _ := unix.Read(int(fd), make([]byte, 1)); n == 1 {
			return Done
		}
		return Nothing
	})
	go func() { ended <- held.Wait() }()
	for !sleepers.any.Load() {
		runtime.Gosched()
	}
	if !wasLast || held.vain == 0 || sleeperIsDue() {
		t.Errorf("it fell asleep after %d looks in vain; the last knew that: %v; due: %v", held.vain, wasLast, sleeperIsDue())
	}
	if _, err := w.WriteString("x"); err != nil || !sleeperIsDue() {
		t.Errorf("a sleeper with input is not due: %v", err)
	}
	close(gate)
	if err := <-ended; err != nil || sleepers.any.Load() {
		t.Errorf("Wait() = %v, and it is still listed: %v", err, sleepers.any.Load())
	}
}

func TestSpellsRestWhileTheyAreInVain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s spell
		spells := func(answerAfter time.Duration) (n int) {
			for range 4 * maxRest {
				if s.found(); s.goesOn(true) {
					n++
					time.Sleep(answerAfter)
					s.goesOn(true)
				}
			}
			return n
		}
		if n := spells(2 * spellTime); n > 16 {
			t.Errorf("%d of %d waits for a slow peer began with a spell", n, 4*maxRest)
		}
		if n := spells(spellTime / 2); n < 3*maxRest || s.rest != 0 {
			t.Errorf("only %d of %d waits for a quick peer did, and the rest is still %d", n, 4*maxRest, s.rest)
		}
	})
}

func TestTooManySourcesAllSleep(t *testing.T) {
	setMode(t, Always)
	for range perThread {
		defer Watch()()
	}
	before, leave := mode(), Watch()
	during := mode()
	if leave(); before != Always || during != Never || mode() != Always {
		t.Errorf("the modes were %v, %v and %v", before, during, mode())
	}
}
