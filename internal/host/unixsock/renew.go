package unixsock

import (
	"errors"
	"net"
	"sync"
)

// Renewable is a Listener that can get a new file when its own is deleted.
type Renewable struct {
	mu      sync.Mutex
	current *Listener
	access  Access
	closed  bool
}

// ListenRenewable is Listen for a Renewable. At no moment can anyone connect whom access
// keeps out, but for this process's own user.
func ListenRenewable(path string, access Access) (*Renewable, error) {
	l, err := listenFor(path, access)
	if err != nil {
		return nil, err
	}
	return &Renewable{current: l, access: access}, nil
}

func (r *Renewable) listener() *Listener {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Accept implements net.Listener.
func (r *Renewable) Accept() (net.Conn, error) {
	for {
		l := r.listener()
		if conn, err := l.Accept(); !errors.Is(err, net.ErrClosed) || r.listener() == l {
			return conn, err
		}
	}
}

// Addr implements net.Listener.
func (r *Renewable) Addr() net.Addr { return r.listener().Addr() }

// Close is that of Listener.
func (r *Renewable) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return r.current.Close()
}

// Renew listens anew if the path no longer leads here. As with Listen, it must be free or stale.
func (r *Renewable) Renew() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.current
	if r.closed || old.isNamed() {
		return nil
	}
	l, err := listenFor(old.path, r.access)
	if err != nil {
		return err
	}
	r.current = l
	return old.Close()
}
