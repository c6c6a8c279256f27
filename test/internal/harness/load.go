package harness

import (
	"slices"
	"sync"
	"testing"
	"time"
)

// A Load is a number of workers that each repeat one step of I/O. A step that fails ends its worker.
type Load struct {
	t       testing.TB
	running sync.WaitGroup

	mu       sync.Mutex
	rounds   []int // how many steps each worker has finished
	err      error // the first
	stopping bool
}

// StartLoad runs step over and over on each worker, until Stop or the end of the test.
func StartLoad(t testing.TB, workers int, step func(worker, round int) error) *Load {
	l := &Load{t: t, rounds: make([]int, workers)}
	for worker := range workers {
		l.running.Go(func() {
			for round := 0; l.finish(worker, step(worker, round)); {
				round++
			}
		})
	}
	t.Cleanup(l.tellToStop) // a step that hangs ends with the attachment
	return l
}

func (l *Load) finish(worker int, err error) (goOn bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.rounds[worker]++
	} else if l.err == nil {
		l.err = err
	}
	return err == nil && !l.stopping
}

func (l *Load) state() ([]int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.rounds), l.err
}

// AwaitProgress waits until every worker has finished the step that it is in, and a whole one after that.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	before, _ := l.state()
	for worker, deadline := 0, time.Now().Add(Patience); worker < len(before); {
		switch now, err := l.state(); {
		case err != nil:
			l.t.Fatalf("I/O failed: %v", err)
		case now[worker] >= before[worker]+2:
			worker++
		case time.Now().After(deadline):
			l.t.Fatalf("I/O has hung for %v", Patience)
		default:
			time.Sleep(2 * time.Millisecond)
		}
	}
}

func (l *Load) tellToStop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopping = true
}

// Stop waits for the steps under way. It returns how many steps each worker finished, and the first error.
func (l *Load) Stop() (rounds []int, err error) {
	l.t.Helper()
	l.tellToStop()
	done := make(chan struct{})
	go func() {
		l.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(Patience):
		l.t.Fatalf("I/O has hung for %v", Patience)
	}
	return l.state()
}

// slack is for a busy machine. It leaves each deadline short of the timer that would
// take over if the product missed the event: a ping, a drain, or the kernel's 30 s.
const slack = 4

// CheckDeadline logs the times that something took, and fails if one is far beyond what the product promises.
func CheckDeadline(t testing.TB, what string, promised time.Duration, times ...time.Duration) {
	t.Helper()
	for i := range times {
		times[i] = times[i].Round(time.Millisecond)
	}
	t.Logf("%s: %v (the promise is %v)", what, times, promised)
	if worst := slices.Max(times); worst > slack*promised {
		t.Errorf("%s took %v, which a busy machine does not explain", what, worst)
	}
}
