package unixsock

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// HandOver is Close for a socket that another Renewable is to adopt. Its file stays, and
// clients that connect meanwhile wait. It fails if the path no longer leads here.
func (r *Renewable) HandOver() (*os.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.current
	if !l.isNamed() {
		return nil, socketError(l.path, errReplaced)
	}
	socket, err := l.File()
	if err != nil {
		return nil, err
	}
	r.closed = true
	_ = l.UnixListener.Close() // socket keeps it open
	return socket, nil
}

// Adopt takes and closes what HandOver returned. If the file is renewed, it gets the Access that it has now.
func Adopt(socket *os.File, path string) (*Renewable, error) {
	defer socket.Close()
	file, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	ln, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	l, isUnix := ln.(*net.UnixListener)
	if !isUnix || file.Mode().Type() != os.ModeSocket {
		return nil, errors.Join(socketError(path, ErrNotSocket), ln.Close())
	}
	owner := file.Sys().(*syscall.Stat_t)
	return &Renewable{current: &Listener{l, path, file}, access: Access{int(owner.Uid), int(owner.Gid), file.Mode().Perm()}}, nil
}
