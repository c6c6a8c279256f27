package sock

import (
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
// peer has finished. The read deadline is noticed only when the input runs dry.
//
// Unless the process polls, the whole stream is read inside one RawConn.Read, because
// each call of that forgets whether data has arrived, and so has to begin with a read.
func (c *Conn) Receive(r Receiver) error {
	defer spin.Watch()()
	var (
		iov   [2]unix.Iovec
		err   error
		leave func()
		found bool
		loop  spin.Loop
	)
	step := func(fd uintptr) bool {
		if leave == nil {
			leave = register(fd)
		}
		if spin.On() {
			found, _, err = c.read(fd, r, iov[:0])
			return true
		}
		if err = c.drain(fd, r, iov[:0]); err == nil {
			linger()
		}
		return err != nil
	}
	for err == nil {
		if waitErr := c.raw.Read(step); waitErr != nil {
			err = waitErr
		} else if err == nil {
			loop.Pause(found)
		}
	}
	if leave != nil {
		leave()
	}
	return err
}

// longStreak is how many reads without a wait make a socket a danger to the others.
const longStreak = 64

// drain returns nil when it is safe to wait for the poller's next event.
func (c *Conn) drain(fd uintptr, r Receiver, iov []unix.Iovec) error {
	for reads := 1; ; reads++ {
		if reads%longStreak == 0 {
			// An ordinary system call wakes the runtime's monitor, which sleeps through
			// raw ones. It then lets other goroutines have their turn.
			_, _, _ = unix.Syscall(unix.SYS_GETTID, 0, 0, 0)
		}
		if _, dry, err := c.read(fd, r, iov); dry || err != nil {
			return err
		}
	}
}

// read makes one system call. dry says that whatever follows will raise an event.
func (c *Conn) read(fd uintptr, r Receiver, iov []unix.Iovec) (found, dry bool, err error) {
	first, second := r.Space()
	n, errno := transfer(unix.SYS_RECVMSG, fd, appendIovec(appendIovec(iov, first), second), 0)
	switch {
	case errno == unix.EAGAIN:
		r.Idle()
		return false, true, nil
	case errno != 0:
		return false, false, os.NewSyscallError("recvmsg", errno)
	case n == 0:
		return false, false, io.EOF
	}
	answering, err := r.Received(n)
	if err != nil || n == len(first)+len(second) {
		return true, false, err
	}
	r.Idle()
	// A short read took all the data, but the end of the stream may lie behind
	// it, and its event is spent. On a Unix socket an answer brings that to
	// light: the write fails, or the peer reads it, which raises a new event.
	// TCP raises none for a peer that only shut its sending side.
	return true, answering && c.local, nil
}
