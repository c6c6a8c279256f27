package ublk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/internal/base/spin"
	"github.com/iserctl/iserctl/internal/host/uring"
)

// The way of one request. All is on the queue's thread, except that step 4 is only
// if the transport lends its work to that (reaper.go).
//
//  1. The fetch of its tag completes, and arrived decodes the tag's descriptor.
//  2. A read or a write waits in line until admit has memory for it (transfer.go).
//  3. submit copies a write's data and tuples there, and gives the request to the Disk.
//     One Kick follows for all that have come together.
//  4. The Disk completes it into the mailbox, and wakes the thread at the batch's end.
//  5. finish copies a read's data and tuples to the kernel, and returns the memory.
//  6. commit answers it and fetches the tag's next request, with the next Enter.

// These stand in the ring beside the tags. Those above them are the reaper's.
const (
	mailTag = maxDepth + iota
	unwatchTag
)

// queue serves one of the device's queues, and owns its requests but for the flushes.
type queue struct {
	*server
	id      uint16
	to      block.Queue
	buffers block.Lender
	mailbox mailbox
	gone    <-chan struct{} // closed when the thread is; nil until it has started

	// The rest is the thread's, until it is gone.
	fd          int // of the character device
	ring        *uring.Ring
	reaper      reaper
	pace        pace
	descriptors []byte
	slots       []slot
	line        fifo.Queue[*slot] // they wait for memory
	borrowing   bool              // a goroutine waits for that of the first
	holding     int               // slots that have memory
	inDisk      int
	wrote       bool
	missedFlush bool // one has failed, and the kernel was not told

	_ cpu.CacheLinePad // the queues are made in a row
}

func newQueue(s *server, id uint16, depth int, to block.Queue) *queue {
	q := &queue{server: s, id: id, to: to, buffers: block.LenderOf(s.disk, to), fd: int(s.char.Fd()), slots: make([]slot, depth)}
	q.line.Reserve(depth)
	for tag := range q.slots {
		q.slots[tag].tag = uint16(tag)
	}
	return q
}

// start returns once the thread has fetched every tag.
func (q *queue) start() (err error) {
	pages := func(n int) int { return (n*descriptorLen + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }
	q.descriptors, err = unix.Mmap(q.fd, int64(q.id)*int64(pages(maxDepth)), pages(len(q.slots)), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	if err := q.mailbox.init(len(q.slots)); err != nil {
		return err
	}
	ready := make(chan error)
	q.gone = onOwnThread(func() {
		err := q.fetchAll()
		if ready <- err; err == nil {
			if err := q.run(); err != nil {
				q.cancel(err)
			}
		}
	})
	return <-ready
}

func (q *queue) fetchAll() (err error) {
	if q.ring, err = uring.New(len(q.slots) + 2); err != nil {
		return explainRing(err)
	}
	q.watchMailbox()
	for tag := range q.slots {
		q.send(&q.slots[tag], cmdFetch, 0)
	}
	if err := q.ring.Enter(false); err != nil {
		return err
	}
	return q.takeRequests()
}

func (q *queue) run() error {
	q.reaper.attend(q.to, q.ring, q.mailbox.wake)
	defer q.reaper.leave()
	for {
		q.mailbox.rise()
		if err := q.reaper.reap(false); err != nil {
			return err
		}
		for _, s := range q.mailbox.take() {
			q.returned(s)
		}
		switch q.currentMode() {
		case serving:
			q.admit()
		case refusing:
			q.refuseAll()
		}
		q.to.Kick()
		if m := q.currentMode(); m == halting || m == draining && q.inDisk == 0 {
			return q.ring.Enter(false)
		}
		if err := q.enter(); err != nil {
			return err
		}
		if err := q.takeRequests(); err != nil {
			return err
		}
	}
}

// enter answers the kernel, and sleeps unless there is something else to do.
func (q *queue) enter() error {
	switch {
	case q.pace.due():
		defer q.pace.yield()
	case q.reaper.polls():
		defer spin.YieldCore()
	case q.ring.HasAdded() && q.reaper.owesLast(): // the answers go first, and more may have come by then
	default:
		if err := q.reaper.reap(true); err != nil {
			return err
		}
		return q.ring.Enter(q.mailbox.sleep())
	}
	return q.ring.Enter(false)
}

func (q *queue) takeRequests() error {
	for c, ok := q.ring.Next(); ok; c, ok = q.ring.Next() {
		switch err := c.Err(); {
		case c.UserData == mailTag:
			if !c.More() {
				q.watchMailbox()
			}
		case c.UserData > mailTag:
			q.reaper.heard(c)
		case err == nil:
			q.arrived(&q.slots[c.UserData])
		case errors.Is(err, unix.ENOMEM): // the command has not reached the driver
			s := &q.slots[c.UserData]
			q.send(s, s.command, s.result)
		case errors.Is(err, unix.ENODEV):
			return errors.New("another program has stopped it")
		default:
			return fmt.Errorf("fetch a request: %w", err)
		}
	}
	return nil
}

func (q *queue) arrived(s *slot) {
	s.unanswered = true
	if q.currentMode() != serving { // the Disk may still have the slot's last request
		return
	}
	var errno unix.Errno
	s.Request, s.tuplesLen, errno = decode(q.descriptors[int(s.tag)*descriptorLen:], q.blockSize)
	switch {
	case errno != 0:
		q.commit(s, -int32(errno))
	case hasData(s.Op):
		q.line.Push(s)
	default:
		q.submit(s)
	}
}

func (q *queue) refuseAll() {
	for tag := range q.slots {
		q.commit(&q.slots[tag], -int32(unix.EIO))
	}
}

// commit answers the request of s, unless that is done.
func (q *queue) commit(s *slot, result int32) {
	if s.unanswered {
		s.unanswered = false
		q.send(s, cmdCommitAndFetch, result)
	}
}

func (q *queue) send(s *slot, command uint32, result int32) {
	s.command, s.result = command, result
	addCommand(q.ring, q.fd, command, q.id, s.tag, result)
}

// addCommand adds a struct ublksrv_io_cmd to the ring.
func addCommand(ring *uring.Ring, char int, command uint32, queue, tag uint16, result int32) {
	e := uring.Command(char, command, uint64(tag))
	binary.NativeEndian.PutUint16(e.Tail[0:], queue)
	binary.NativeEndian.PutUint16(e.Tail[2:], tag)
	binary.NativeEndian.PutUint32(e.Tail[4:], uint32(result))
	ring.Add(&e)
}

func (q *queue) watchMailbox() {
	e := uring.Watch(q.mailbox.event, mailTag)
	q.ring.Add(&e)
}

// close follows the mode halting. It reports whether the Disk has no request left.
func (q *queue) close() (idle bool) {
	if q.gone != nil {
		<-q.gone
	}
	for _, s := range q.mailbox.close() {
		q.returned(s)
	}
	if q.ring != nil {
		q.ring.Close()
	}
	if q.descriptors != nil {
		_ = unix.Munmap(q.descriptors) // it is what Mmap returned
	}
	return q.inDisk == 0
}
