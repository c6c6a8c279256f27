package unixsock

import (
	"errors"
	"net"
	"os"
	"sync"
)

// Renewable is a Listener that can get a new file when its own is deleted.
type Renewable struct {
	mu      sync.Mutex
	current *Listener
	closed  bool
}

// ListenRenewable is Listen for a Renewable.
func ListenRenewable(path string) (*Renewable, error) {
	l, err := Listen(path)
	if err != nil {
		return nil, err
	}
	return &Renewable{current: l}, nil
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
	if now, err := os.Lstat(old.path); r.closed || err == nil && os.SameFile(now, old.file) {
		return nil
	}
	l, err := Listen(old.path)
	if err != nil {
		return err
	}
	r.current = l
	return old.Close()
}
