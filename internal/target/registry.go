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
	over  chan struct{} // closed when this session and all before it are done with the files
}

// claim takes the port for a new session. It evicts the one that holds it and
// waits for its file I/O, so that no old write can land after a new one.
//
// The wait has no limit: a login that gave up early would let the next one past.
func (r *registry) claim(port string, evict func(error)) *tenure {
	r.mu.Lock()
	if r.sessions == nil {
		r.sessions = make(map[string]*tenure)
	}
	r.lastTSIH = max(r.lastTSIH+1, 1)
	old, next := r.sessions[port], &tenure{port, r.lastTSIH, evict, make(chan struct{})}
	r.sessions[port] = next
	r.mu.Unlock()
	if old != nil {
		old.evict(errReplaced)
		<-old.over
	}
	return next
}

// release gives the port up, once the session is done with the files.
func (r *registry) release(t *tenure) {
	r.mu.Lock()
	defer r.mu.Unlock()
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
