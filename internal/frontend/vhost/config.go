package vhost

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ConfigSpace is the configuration of a device for which the front end does not answer itself.
type ConfigSpace struct {
	// Read returns a new copy, for a disk of that size.
	Read func(size int64) []byte
	// WriteBackAt is the offset of the one byte that a driver may write. See [Queue.WriteBack].
	WriteBackAt int
}

// GET_CONFIG and SET_CONFIG have an offset, a size and flags before the bytes.
const (
	configHeaderLen = 12
	maxConfigLen    = 256
	// mmioConfigAt is where virtio-mmio has the configuration. Cloud Hypervisor asks for it there.
	mmioConfigAt = 0x100
)

// The modes of the guest's write cache, as the trailer keeps them.
const (
	cacheUnknown = iota
	cacheWriteThrough
	cacheWriteBack
)

// WriteBack reports whether the driver is known to take the disk for one with a write cache.
// A front end that connects again does not repeat that, so the in-flight region keeps it.
func (q *Queue) WriteBack() bool { return q.conn.cacheMode.Load() == cacheWriteBack }

func (c *conn) parseConfig(payload []byte) (offset uint32, data []byte, err error) {
	switch {
	case c.device.Config == nil:
		return 0, nil, errors.New("the device has no configuration; serve a vhost-user-blk device with --vhost-blk")
	case len(payload) < configHeaderLen || le.Uint32(payload[4:]) != uint32(len(payload)-configHeaderLen):
		return 0, nil, fmt.Errorf("its payload of %d bytes does not have the size that it states", len(payload))
	}
	return le.Uint32(payload), payload[configHeaderLen:], nil
}

// getConfig has zeros for the fields of later versions of virtio.
func (c *conn) getConfig(m, reply *message) error {
	offset, data, err := c.parseConfig(m.payload)
	if err != nil {
		return err
	}
	if offset == mmioConfigAt {
		offset = 0
	}
	size := c.device.Size()
	space := c.device.Config.Read(size)
	// A front end that asks before it has started anything has no driver yet that could think otherwise.
	if c.inflight.bytes == nil {
		c.cacheMode.CompareAndSwap(cacheUnknown, cacheWriteBack)
	}
	if c.cacheMode.Load() == cacheWriteBack {
		space[c.device.Config.WriteBackAt] = 1
	}
	clear(data)
	copy(data, space[min(offset, uint32(len(space))):])
	if offset == 0 {
		c.toldSize.Store(size)
	}
	reply.payload = m.payload
	return nil
}

func (c *conn) setConfig(m, reply *message) error {
	offset, data, err := c.parseConfig(m.payload)
	switch {
	case err != nil:
		return err
	case offset != uint32(c.device.Config.WriteBackAt) || len(data) != 1:
		return fmt.Errorf("%d bytes at offset %d of the configuration cannot be written", len(data), offset)
	case data[0] == 0:
		c.cacheMode.Store(cacheWriteThrough)
		c.keepCacheMode()
	default:
		c.cacheMode.Store(cacheWriteBack)
		reply.sent = c.keepCacheMode // without the answer, QEMU's guest stays with write-through
	}
	return nil
}

// channel is the socket for our own requests to the front end.
type channel struct {
	mu   sync.Mutex
	file *os.File
}

func (ch *channel) set(file *os.File) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.file != nil {
		ch.file.Close()
	}
	ch.file = file
}

// send neither waits nor asks for an answer. If the socket is full, it has the same request already.
func (ch *channel) send(request uint32) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.file == nil {
		return
	}
	var header [headerLen]byte
	le.PutUint32(header[0:], request)
	le.PutUint32(header[4:], version)
	if raw, err := ch.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Send(int(fd), header[:], unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
	}
}

func (c *conn) setChannel(m, _ *message) error {
	if domain, err := unix.GetsockoptInt(m.fds[0], unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return errors.New("its descriptor is not a Unix socket")
	}
	c.channel.set(os.NewFile(uintptr(m.takeFD()), "channel"))
	c.announceSize()
	return nil
}

// announceSize has the front end read the configuration again, unless it has the size. QEMU
// ignores that while the device is stopped, so each start of the first queue calls this too.
func (c *conn) announceSize() {
	const configChange = 2
	if c.device.Config != nil && c.rings[0].queue.Load() != nil && c.toldSize.Load() != c.device.Size() {
		c.channel.send(configChange)
	}
}
