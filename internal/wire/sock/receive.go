package sock

import (
	"cmp"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// Receiver is the parser of a stream. Its methods run on the goroutine that
// called Receive. They may wait, but not for the socket's Close.
type Receiver interface {
	// Space says where the next bytes go: into first until it is full, then into
	// second. At most one of them may be empty.
	Space() (first, second []byte)
	// Received reports n bytes in that space. An error ends Receive.
	//
	// answering promises a later write to this socket, and a Cut if that write
	// fails. It saves a system call; false is always safe.
	Received(n int) (answering bool, err error)
	// Idle reports that the input has run dry. It comes before every wait.
	Idle()
}

// Receive feeds r until it fails or the stream does. It returns io.EOF when the
// peer has finished. The read deadline may be noticed only when the input runs dry.
func (c *Conn) Receive(r Receiver) (err error) {
	defer spin.Watch()()
	var iov [2]unix.Iovec
	waitErr := spin.Reading(c.raw, func(fd uintptr, _ bool) (o spin.Outcome) {
		if o, err = c.read(fd, r, iov[:0]); err != nil {
			return spin.Done
		}
		return o
	}).Wait()
	return cmp.Or(err, waitErr)
}

// read makes one system call.
func (c *Conn) read(fd uintptr, r Receiver, iov []unix.Iovec) (spin.Outcome, error) {
	first, second := r.Space()
	n, errno := transfer(receiving, fd, appendIovec(appendIovec(iov, first), second), 0)
	switch {
	case errno == unix.EAGAIN:
		r.Idle()
		return spin.Nothing, nil
	case errno != 0:
		return 0, os.NewSyscallError("recvmsg", errno)
	case n == 0:
		return 0, io.EOF
	}
	answering, err := r.Received(n)
	if err != nil || n == len(first)+len(second) {
		return spin.More, err
	}
	r.Idle()
	// A short read took all the data, but the end of the stream may lie behind
	// it, and its event is spent. On a Unix socket an answer brings that to
	// light: the write fails, or the peer reads it, which raises a new event.
	// TCP raises none for a peer that only shut its sending side.
	if answering && c.local {
		return spin.Drained, nil
	}
	return spin.More, nil
}
