package vhost

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The in-flight region says which chains are open. The front end keeps it for us, so
// it outlives the process, and its layout is a promise to later versions. Each queue
// has the QueueRegionSplit of the specification, and a trailer ends it (trailer.go).
const (
	inflightPayloadLen = 24

	logVersionAt = 8  // and the number of entries
	logLastAt    = 12 // the head that was completed last, and the used index after that
	logHeaderLen = 16
	logVersion   = 1

	entryOrderAt = 8 // behind the flag that says "open"
	entryLen     = 16

	// logLen has room for the largest queue, whatever size the front end names: a driver
	// may choose a larger one, as SeaBIOS does.
	logLen = logHeaderLen + maxQueueSize*entryLen
)

type inflightRegion struct {
	mapping
	queues int
}

func (c *conn) parseInflight(payload []byte) (inflightRegion, error) {
	r := inflightRegion{queues: int(le.Uint16(payload[16:]))}
	_, err := c.ring(uint32(r.queues) - 1)
	return r, err
}

func (r *inflightRegion) size() uint64 { return uint64(r.queues*logLen + trailerLen) }

// getInflight makes an empty region, which the front end then gives back.
func (c *conn) getInflight(m, reply *message) error {
	r, err := c.parseInflight(m.payload)
	if err != nil {
		return err
	}
	fd, err := unix.MemfdCreate("iserctl-inflight", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	if err := unix.Ftruncate(fd, int64(r.size())); err != nil {
		unix.Close(fd)
		return os.NewSyscallError("ftruncate", err)
	}
	reply.fds = []int{fd}
	reply.payload = append(le.AppendUint64(le.AppendUint64(nil, r.size()), 0), m.payload[16:]...)
	return nil
}

func (c *conn) setInflight(m, _ *message) error {
	r, err := c.parseInflight(m.payload)
	if err != nil {
		return err
	}
	size, offset := le.Uint64(m.payload), le.Uint64(m.payload[8:])
	if size < r.size() || offset%8 != 0 {
		return fmt.Errorf("%d bytes at offset %d cannot be the region of %d queues", size, offset, r.queues)
	}
	return c.paused(func() error {
		if r.mapping, err = mapFile(m.fds[0], offset, r.size()); err != nil {
			return err
		}
		c.inflight.unmap()
		c.inflight = r
		return c.claimVolume()
	})
}

// inflightLog is one queue's part of the region. It is nil if there is no region.
// The order of its writes lets the process die between any two of them.
type inflightLog []byte

func (r *inflightRegion) log(queue, size int) (inflightLog, error) {
	switch {
	case r.bytes == nil:
		return nil, nil
	case queue >= r.queues:
		return nil, errors.New("the in-flight region has no room for it")
	}
	return r.bytes[queue*logLen:][:logHeaderLen+size*entryLen], nil
}

func (l inflightLog) entry(head uint16) []byte { return l[logHeaderLen+int(head)*entryLen:] }

func (l inflightLog) opened(head uint16, order uint64) {
	if l != nil {
		le.PutUint64(l.entry(head)[entryOrderAt:], order)
		storePair(l.entry(head), 1, 0)
	}
}

// closing comes before the used index moves on from used.
func (l inflightLog) closing(head, used uint16) {
	if l != nil {
		storePair(l[logLastAt:], head, used)
	}
}

// closed comes after it has moved to used.
func (l inflightLog) closed(head, used uint16) {
	if l != nil {
		storePair(l.entry(head), 0, 0)
		storePair(l[logLastAt:], head, used)
	}
}

// recover returns the heads that are open, the oldest first. used is the ring's index.
func (l inflightLog) recover(used uint16) ([]uint16, error) {
	size := uint16((len(l) - logHeaderLen) / entryLen)
	switch version, last := le.Uint16(l[logVersionAt:]), le.Uint16(l[logLastAt:]); {
	case version > logVersion:
		return nil, fmt.Errorf("its in-flight region is of version %d, from a later iserctl", version)
	case le.Uint16(l[logLastAt+2:]) != used && last < size: // the guest has that one
		l.closed(last, used)
	}
	storePair(l[logVersionAt:], logVersion, size)
	var open []uint16
	orders := make([]uint64, size) // a copy, which cannot change under the sort
	for head := range size {
		if l.entry(head)[0] != 0 {
			open, orders[head] = append(open, head), le.Uint64(l.entry(head)[entryOrderAt:])
		}
	}
	slices.SortFunc(open, func(a, b uint16) int { return cmp.Compare(orders[a], orders[b]) })
	return open, nil
}
