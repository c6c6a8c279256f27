package ublk

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

// slot is the state of one tag.
type slot struct {
	block.Request
	tag        uint16
	unanswered bool // the kernel waits for a commit
	submitted  bool
	err        error

	memory    []byte // borrowed: the data, and then the tuples
	tuplesLen int
	tuples    [1][]byte // the segments of Request.PI

	// The last command for the tag, in case it has to be sent again.
	command uint32
	result  int32
}

func (s *slot) need() int { return int(s.Size) + s.tuplesLen }

// admit submits the requests in line, in order, for as long as there is memory. The
// thread never waits for that: its own completions are what frees it.
func (q *queue) admit() {
	for q.line.Len() > 0 && !q.borrowing {
		s := *q.line.At(0)
		if s.memory = q.buffers.TryBorrow(s.need()); s.memory == nil {
			if q.holding == 0 { // others have it all, and only Borrow gets a turn among them
				q.borrowing = true
				go q.borrow(s)
			}
			return
		}
		q.submit(q.line.Pop())
	}
}

func (q *queue) borrow(s *slot) {
	s.memory, s.err = q.buffers.Borrow(q.ctx, s.need())
	q.post(s)
	q.mailbox.wakeIfOwed()
}

// Complete implements block.Owner.
func (q *queue) Complete(r *block.Request, err error) {
	s := &q.slots[r.Tag%maxDepth]
	s.err = err
	q.post(s)
}

// BatchEnd implements block.Owner.
func (q *queue) BatchEnd() { q.mailbox.wakeIfOwed() }

// post hands s back to the thread, from any goroutine.
func (q *queue) post(s *slot) {
	if !q.mailbox.put(s) && s.memory != nil {
		q.buffers.Return(s.memory)
	}
}

// returned takes s from the mailbox, where the Disk or borrow has put it.
func (q *queue) returned(s *slot) {
	if s.submitted {
		s.submitted = false
		q.inDisk--
		q.finish(s, s.err)
		return
	}
	q.borrowing = false
	switch q.line.Drop(); {
	case s.err == nil && q.currentMode() == serving:
		q.submit(s)
	case s.err == nil:
		q.buffers.Return(s.memory)
		s.memory = nil
	case q.ctx.Err() == nil:
		q.finish(s, s.err)
	}
}

func (q *queue) submit(s *slot) {
	if s.memory != nil {
		q.holding++
		s.Buf, s.tuples[0] = s.memory[:s.Size:s.Size], s.memory[s.Size:]
	}
	if s.tuplesLen > 0 {
		s.PI.Tuples.Segments = s.tuples[:]
	}
	if s.Op == block.OpWrite {
		if err := q.copy(s, unix.Pread); err != nil {
			q.finish(s, err)
			return
		}
	}
	q.wrote = q.wrote || s.Op != block.OpRead && s.Op != block.OpFlush
	s.Owner, s.Tag, s.submitted = q, uint64(q.id)*maxDepth+uint64(s.tag), true
	if s.Op == block.OpFlush {
		s.Owner = q.server
	}
	q.inDisk++
	q.to.Submit(&s.Request)
}

func (q *queue) finish(s *slot, err error) {
	switch m := q.currentMode(); {
	case m == refusing, m == halting, m == draining && mayWorkLater(err):
		q.missedFlush = q.missedFlush || s.Op == block.OpFlush && err != nil
	case err != nil:
		q.commit(s, -int32(errnoOf(err)))
	case s.Op == block.OpRead && q.copy(s, unix.Pwrite) != nil:
		q.commit(s, -int32(unix.EIO))
	default:
		q.commit(s, int32(len(s.Buf)))
	}
	if s.memory != nil {
		q.holding--
		q.buffers.Return(s.memory)
		s.memory = nil
	}
}

// mayWorkLater reports whether a request is better left to the next server.
func mayWorkLater(err error) bool {
	return errors.Is(err, block.ErrTransport) || errors.Is(err, block.ErrShutdown)
}

// copy moves the data and the tuples of s, with pread or pwrite.
func (q *queue) copy(s *slot, move func(fd int, b []byte, off int64) (int, error)) error {
	off := dataOffset(q.id, s.tag)
	n, err := move(q.fd, s.Buf, off)
	if err == nil && s.tuplesLen > 0 {
		var more int
		more, err = move(q.fd, s.tuples[0], off|tuplesBit)
		n += more
	}
	if err == nil && n != s.need() {
		return io.ErrUnexpectedEOF
	}
	return err
}
