package target

import (
	"errors"
	"sync"
)

var errReplaced = errors.New("a new login replaced the session")

// registry knows the latest session of each initiator port.
type registry struct {
	mu       sync.Mutex
	sessions map[string]*portClaim
	lastTSIH uint16
}

// portClaim is one session's hold on an initiator port.
type portClaim struct {
	port  string
	tsih  uint16
	evict func(cause error)
	over  chan struct{} // closed when this session is done with the files
	after *portClaim    // set before that if its login gave up, which leaves this one to wait for
}

// claim takes the port for a new session. It evicts the one that holds it and
// waits for its file I/O, so that no old write can land after a new one.
//
// The wait has no limit. If the login's link closes meanwhile, claim returns nil and
// leaves the wait to the next login.
func (r *registry) claim(port string, evict func(error), closed <-chan struct{}) *portClaim {
	r.mu.Lock()
	if r.sessions == nil {
		r.sessions = make(map[string]*portClaim)
	}
	r.lastTSIH = max(r.lastTSIH+1, 1)
	old, next := r.sessions[port], &portClaim{port: port, tsih: r.lastTSIH, evict: evict, over: make(chan struct{})}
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

func (r *registry) giveUp(c, awaited *portClaim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c.after = awaited; c.after != nil && c.after.isOver(); {
		c.after = c.after.after
	}
	if r.sessions[c.port] == c && c.after != nil {
		r.sessions[c.port] = c.after
	}
	r.end(c)
}

func (c *portClaim) isOver() bool {
	select {
	case <-c.over:
		return true
	default:
		return false
	}
}

// release gives the port up, once the session is done with the files.
func (r *registry) release(c *portClaim) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end(c)
}

func (r *registry) end(c *portClaim) {
	if r.sessions[c.port] == c {
		delete(r.sessions, c.port)
	}
	close(c.over)
}

func (r *registry) exists(port string, tsih uint16) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.sessions[port]
	return c != nil && c.tsih == tsih
}
