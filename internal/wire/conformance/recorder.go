package conformance

import (
	"bytes"
	"sync"
	"time"

	"github.com/iserctl/iserctl/verbs"
)

// Message is a Send that arrived.
type Message struct {
	Data        []byte
	Invalidated verbs.Key
}

// Recorder is a Handler that keeps its events for a test to wait on, and fails
// the test if they break the Handler's contract. Only the test's goroutine may
// wait.
type Recorder struct {
	// The hooks, if set before Open, run inside the method of their name.
	// OnReceived and OnCompleted take the event, so that it is not kept.
	OnReceived  func(msg []byte, invalidated verbs.Key) error
	OnCompleted func(id uint64)
	OnBatchEnd  func()

	t       TB
	changed chan struct{}

	mu          sync.Mutex
	messages    []Message
	completions []uint64
	inCalls     int
	unbatched   bool // an event has had no BatchEnd behind it
	closed      bool
	cause       error
}

// NewRecorder returns a Recorder that reports to t.
func NewRecorder(t TB) *Recorder {
	return &Recorder{t: t, changed: make(chan struct{}, 1)}
}

func (r *Recorder) enter(event bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		r.t.Error("the Handler was called after Closed")
	}
	r.inCalls++
	r.unbatched = event
}

// leave records the outcome of a call, and wakes the test.
func (r *Recorder) leave(note func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inCalls--
	if note != nil {
		note()
	}
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// Received implements verbs.Handler.
func (r *Recorder) Received(msg []byte, invalidated verbs.Key) error {
	r.enter(true)
	if r.OnReceived != nil {
		defer r.leave(nil)
		return r.OnReceived(msg, invalidated)
	}
	r.leave(func() { r.messages = append(r.messages, Message{bytes.Clone(msg), invalidated}) })
	return nil
}

// Completed implements verbs.Handler.
func (r *Recorder) Completed(id uint64) {
	r.enter(true)
	if r.OnCompleted != nil {
		defer r.leave(nil)
		r.OnCompleted(id)
		return
	}
	r.leave(func() { r.completions = append(r.completions, id) })
}

// BatchEnd implements verbs.Handler.
func (r *Recorder) BatchEnd() {
	r.enter(false)
	defer r.leave(nil)
	if r.OnBatchEnd != nil {
		r.OnBatchEnd()
	}
}

// Closed implements verbs.Handler.
func (r *Recorder) Closed(cause error) {
	r.mu.Lock()
	if r.inCalls > 0 || r.unbatched {
		r.t.Errorf("Closed came with %d calls under way, and BatchEnd owed: %v", r.inCalls, r.unbatched)
	}
	r.mu.Unlock()
	r.enter(false)
	r.leave(func() { r.closed, r.cause = true, cause })
}

// await runs take under the lock until it succeeds.
func (r *Recorder) await(what string, take func() bool) {
	r.t.Helper()
	timeout := time.NewTimer(patience(r.t))
	defer timeout.Stop()
	for {
		r.mu.Lock()
		ok, closed, cause := take(), r.closed, r.cause
		r.mu.Unlock()
		if ok {
			return
		}
		if closed {
			r.t.Fatalf("waiting for %s: the link ended: %v", what, cause)
		}
		select {
		case <-r.changed:
		case <-timeout.C:
			r.t.Fatalf("waited %v for %s", patience(r.t), what)
		}
	}
}

func shift[T any](queue *[]T, first *T) bool {
	if len(*queue) == 0 {
		return false
	}
	*first, *queue = (*queue)[0], (*queue)[1:]
	return true
}

// NextMessage waits for the next Send.
func (r *Recorder) NextMessage() (m Message) {
	r.t.Helper()
	r.await("a Send", func() bool { return shift(&r.messages, &m) })
	return m
}

// WantCompleted waits for the next completions, which must be ids.
func (r *Recorder) WantCompleted(ids ...uint64) {
	r.t.Helper()
	for _, want := range ids {
		var got uint64
		r.await("a completion", func() bool { return shift(&r.completions, &got) })
		if got != want {
			r.t.Fatalf("request %d completed, want %d", got, want)
		}
	}
}

// WantNothing checks that no Send and no completion is left to take.
func (r *Recorder) WantNothing() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.messages) > 0 || len(r.completions) > 0 {
		r.t.Errorf("got %d Sends and the completions %v, want none", len(r.messages), r.completions)
	}
}

// outlived waits for Closed or a Send, and reports whether a Send came.
func (r *Recorder) outlived() (alive bool) {
	r.t.Helper()
	r.await("the end of the link", func() bool {
		alive = len(r.messages) > 0
		return alive || r.closed
	})
	return alive
}

// Cause waits for Closed and returns its argument.
func (r *Recorder) Cause() error {
	r.t.Helper()
	r.await("the end of the link", func() bool { return r.closed })
	return r.cause
}
