package target

import (
	"errors"
	"sync"
)

var errReplaced = errors.New("a new login replaced the session")

// registry knows the latest session of each initiator port.
type registry struct {
	mu       sync.Mutex
	sessions map[string]*tenure
	lastTSIH uint16
}

// tenure is one session's hold on an initiator port.
type tenure struct {
	port  string
	tsih  uint16
	evict func(cause error)
	over  chan struct{} // closed when this session is done with the files
	after *tenure       // set before that if its login gave up, which leaves this one to wait for
}

// claim takes the port for a new session. It evicts the one that holds it and
// waits for its file I/O, so that no old write can land after a new one.
//
// The wait has no limit. If the login's link closes meanwhile, claim returns nil and
// leaves the wait to the next login.
func (r *registry) claim(port string, evict func(error), closed <-chan struct{}) *tenure {
	r.mu.Lock()
	if r.sessions == nil {
		r.sessions = make(map[string]*tenure)
	}
	r.lastTSIH = max(r.lastTSIH+1, 1)
	old, next := r.sessions[port], &tenure{port: port, tsih: r.lastTSIH, evict: evict, over: make(chan struct{})}
	r.sessions[port] = next
	r.mu.Unlock()
	for ; old != nil; old = old.after {
		old.evict(errReplaced)
		select {
		case <-old.over:
		case <-closed:
			r.giveUp(next, old)
			return nil
		}
	}
	return next
}

func (r *registry) giveUp(t, awaited *tenure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t.after = awaited; t.after != nil && t.after.isOver(); {
		t.after = t.after.after
	}
	if r.sessions[t.port] == t && t.after != nil {
		r.sessions[t.port] = t.after
	}
	r.end(t)
}

func (t *tenure) isOver() bool {
	select {
	case <-t.over:
		return true
	default:
		return false
	}
}

// release gives the port up, once the session is done with the files.
func (r *registry) release(t *tenure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end(t)
}

func (r *registry) end(t *tenure) {
	if r.sessions[t.port] == t {
		delete(r.sessions, t.port)
	}
	close(t.over)
}

func (r *registry) exists(port string, tsih uint16) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.sessions[port]
	return t != nil && t.tsih == tsih
}
