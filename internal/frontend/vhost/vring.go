package vhost

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// maxQueueSize is QEMU's limit too.
const maxQueueSize = 1024

// vring is what the front end has said about one queue.
type vring struct {
	size              int
	desc, used, avail uint64 // addresses in the front end
	base              uint16 // the next entry of the available ring
	enabled           bool
	// displaced says that a region was removed under it. QEMU does that before it adds a larger one.
	displaced bool
	kick      *os.File
	call      callFD

	// Other queues look at these.
	started atomic.Bool           // it has a kick descriptor, so the guest may have made requests
	queue   atomic.Pointer[Queue] // nil unless it runs

	_ cpu.CacheLinePad // the next in memory is another queue's
}

// startIfReady runs a queue that is started and enabled. It waits for no kick: the
// process that got the last one may be dead.
func (c *conn) startIfReady(index int) error {
	r := &c.rings[index]
	if r.kick == nil || !r.enabled && c.features&featureProtocol != 0 {
		return nil
	}
	q, err := newQueue(c, index)
	switch {
	case errors.Is(err, errNoRings) && r.displaced:
		return nil
	case errors.Is(err, errNoRings) && len(c.memory.regions) == 0 && c.protocolFeatures&protocolSlots != 0:
		return errNotShared
	case err != nil:
		return fmt.Errorf("queue %d: %w", index, err)
	}
	r.displaced = false
	r.queue.Store(q)
	if q.start(); index == 0 {
		c.announceSize()
	}
	return nil
}

// stop returns when the device has no chain of this queue.
func (r *vring) stop() {
	if q := r.queue.Swap(nil); q != nil {
		r.base = q.stop()
	}
}

func (r *vring) setKick(kick *os.File) {
	if r.kick != nil {
		r.kick.Close()
	}
	r.kick, r.displaced = kick, false
	r.started.Store(kick != nil)
}

func (r *vring) close() {
	r.setKick(nil)
	r.call.set(noFD)
}

func (c *conn) ring(index uint32) (*vring, error) {
	if index >= uint32(len(c.rings)) {
		return nil, fmt.Errorf("the device has at most %d queues; lower its num_queues", len(c.rings))
	}
	return &c.rings[index], nil
}

// onRing makes the handler of a request whose payload starts with a queue's number.
// change gets the rest of the payload, while that queue is stopped.
func onRing(change func(r *vring, payload []byte) (answer []byte, err error)) func(c *conn, m, reply *message) error {
	return func(c *conn, m, reply *message) error {
		index := le.Uint32(m.payload)
		r, err := c.ring(index)
		if err != nil {
			return err
		}
		r.stop()
		answer, err := change(r, m.payload[4:])
		if err != nil {
			return err
		}
		if answer != nil {
			reply.payload = append(le.AppendUint32(nil, index), answer...)
		}
		return c.startIfReady(int(index))
	}
}

func setNum(r *vring, payload []byte) ([]byte, error) {
	size := le.Uint32(payload)
	if size == 0 || size > maxQueueSize || size&(size-1) != 0 {
		return nil, fmt.Errorf("a queue's size is a power of two up to %d, not %d", maxQueueSize, size)
	}
	r.size = int(size)
	return nil, nil
}

func setAddr(r *vring, payload []byte) ([]byte, error) {
	r.desc, r.used, r.avail = le.Uint64(payload[4:]), le.Uint64(payload[12:]), le.Uint64(payload[20:])
	return nil, nil
}

func setBase(r *vring, payload []byte) ([]byte, error) {
	r.base = le.Uint16(payload)
	return nil, nil
}

func getBase(r *vring, _ []byte) ([]byte, error) {
	r.setKick(nil)
	return le.AppendUint32(nil, uint32(r.base)), nil
}

func setEnable(r *vring, payload []byte) ([]byte, error) {
	r.enabled = le.Uint32(payload) != 0
	return nil, nil
}

// ringEventFD decodes a request that gives a queue an eventfd, or with noFD takes it away.
func (c *conn) ringEventFD(m *message) (r *vring, fd int, err error) {
	const without = 0x01
	if r, err = c.ring(uint32(m.payload[0])); err != nil {
		return nil, noFD, err
	}
	if m.payload[1]&without != 0 {
		return r, noFD, m.wantFDs(0)
	}
	if err = m.wantFDs(1); err == nil {
		err = prepareEventFD(m.fds[0])
	}
	if err != nil {
		return nil, noFD, err
	}
	return r, m.takeFD(), nil
}

func (c *conn) setKick(m, _ *message) error {
	r, kick, err := c.ringEventFD(m)
	if err != nil {
		return err
	}
	if kick == noFD {
		return errors.New("a queue needs an eventfd, since it is not polled")
	}
	r.stop()
	r.setKick(os.NewFile(uintptr(kick), "kick"))
	return c.startIfReady(int(m.payload[0]))
}

// setCall leaves the queue running: QEMU sends it whenever the guest masks an interrupt.
func (c *conn) setCall(m, _ *message) error {
	r, call, err := c.ringEventFD(m)
	if err != nil {
		return err
	}
	if r.call.set(call); r.queue.Load() != nil {
		r.call.signal() // the last one may have gone to a descriptor that nobody reads
	}
	return nil
}

// setErr keeps nothing, because every error ends the connection.
func (c *conn) setErr(m, _ *message) error {
	_, fd, err := c.ringEventFD(m)
	if fd != noFD {
		unix.Close(fd)
	}
	return err
}
