package selftest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/wire/conformance"
)

// verdict holds the first failure of a case. Later ones mostly follow from it.
type verdict struct {
	sync.Mutex
	failure string
}

func (v *verdict) get() string {
	v.Lock()
	defer v.Unlock()
	return v.failure
}

// runner stands in for testing.T, for one case or a part of one.
type runner struct {
	*verdict
	part     string // the names of the parts that lead here, each with a colon
	ctx      context.Context
	cleanups []func()
}

// try runs a case, and returns its first failure. If the case has not ended by
// the deadline, it is left behind with all that it holds.
func try(run func(conformance.T)) (failure string, stuck bool) {
	top, done := &runner{verdict: new(verdict)}, make(chan struct{})
	go func() {
		defer close(done)
		top.run(run)
	}()
	select {
	case <-done:
		return top.get(), false
	case <-time.After(deadline):
		top.Errorf("it has not ended after %v", deadline)
		return top.get(), true
	}
}

// run gives the case no context that a signal ends: a handshake that is cut short breaks a listener on siw.
func (r *runner) run(body func(conformance.T)) {
	ctx, cancel := context.WithCancel(context.Background())
	r.ctx = ctx
	r.call(func() { body(r) })
	cancel()
	for _, cleanup := range slices.Backward(r.cleanups) {
		r.call(cleanup)
	}
}

// call gives f a goroutine, which Fatal may end.
func (r *runner) call(f func()) {
	var running sync.WaitGroup
	running.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				r.Errorf("panic: %v", cause)
			}
		}()
		f()
	})
	running.Wait()
}

// Run leaves out the parts behind a failure, since each might wait as long again.
func (r *runner) Run(name string, part func(conformance.T)) {
	if r.get() == "" {
		(&runner{verdict: r.verdict, part: r.part + name + ": "}).run(part)
	}
}

func (r *runner) Error(args ...any) {
	r.Lock()
	defer r.Unlock()
	if r.failure == "" {
		r.failure = r.part + fmt.Sprint(args...)
	}
}

func (r *runner) Fatal(args ...any) {
	r.Error(args...)
	runtime.Goexit()
}

func (r *runner) Errorf(format string, args ...any) { r.Error(fmt.Sprintf(format, args...)) }
func (r *runner) Fatalf(format string, args ...any) { r.Fatal(fmt.Sprintf(format, args...)) }
func (r *runner) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }
func (r *runner) Context() context.Context          { return r.ctx }
func (r *runner) Patience() time.Duration           { return patience }
func (r *runner) Helper()                           {}
