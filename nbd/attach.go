package nbd

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/block"
)

const (
	maxBackendID = 1024
	// busyTimeout outlasts a probe by udev, and the exit of a killed server.
	busyTimeout = 2 * time.Second
)

// DeviceOptions says which kernel device to use, and how.
type DeviceOptions struct {
	// Path is /dev/nbdX. If it is empty, Attach takes any free device, and
	// Reattach the one that has BackendID.
	Path string
	// BackendID is a stable name for the disk: one line of 1 to 1024 bytes. Every
	// user can read it in /sys/block/nbdX/backend, so it must hold no secret.
	BackendID string
	// DeadConnTimeout is how long new I/O waits for Reattach once the server has
	// died, rounded up to seconds. After that it fails, until Reattach.
	DeadConnTimeout time.Duration
}

// index checks the options, and returns the index in Path or anyIndex.
func (o *DeviceOptions) index() (int, error) {
	switch {
	case o.BackendID == "" || len(o.BackendID) > maxBackendID || strings.ContainsAny(o.BackendID, "\x00\n"):
		return 0, fmt.Errorf("a device's backend identifier must be one line of 1 to %d bytes", maxBackendID)
	case o.DeadConnTimeout < 0:
		return 0, fmt.Errorf("the dead-connection timeout is %v, and must not be negative", o.DeadConnTimeout)
	case o.Path == "":
		return anyIndex, nil
	}
	return DeviceIndex(o.Path)
}

// Attach serves the Disk as a kernel device. It returns when the device node
// exists and has its size, and the kernel has read the partition table. It fails
// with ErrNoModule, ErrPermission or ErrBusy where they apply.
//
// The device gets the I/O scheduler "none". Under any other, its socket has to
// take every write at once, which costs as much memory as the writes in flight.
func (s *Server) Attach(opts DeviceOptions) (*Device, error) {
	index, err := opts.index()
	if err != nil {
		return nil, err
	}
	g := s.disk.Geometry()
	if b := g.BlockSize; b < 512 || b > os.Getpagesize() || b&(b-1) != 0 {
		return nil, fmt.Errorf("the disk has %d-byte blocks, but an NBD device needs a power of two from 512 to %d", b, os.Getpagesize())
	}
	dev, err := s.connect(index, &opts, g)
	switch {
	case errors.Is(err, ErrBusy):
		return nil, fmt.Errorf("attach %s: %w (it is attached or open; choose another, or let the kernel pick)", opts.Path, err)
	case err != nil:
		return nil, fmt.Errorf("attach an NBD device: %w", err)
	}
	err = dev.node.await(g.Size)
	if err == nil && !g.ReadOnly {
		err = dev.node.clearReadOnly()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach %s: %w", dev.Path(), err), dev.Detach())
	}
	return dev, nil
}

func (s *Server) connect(index int, opts *DeviceOptions, g block.Geometry) (*Device, error) {
	d, err := dialDriver()
	if err != nil {
		return nil, err
	}
	defer d.close()
	pair, err := newSocketPair()
	if err != nil {
		return nil, err
	}
	defer pair.close()

	// Serve first: whoever opens the device may read before the driver answers us.
	dev, err := s.serveDevice(pair, opts)
	if err != nil {
		return nil, err
	}
	var got int
	err = retry(busyTimeout, ErrBusy, func() (err error) {
		got, err = d.connect(index, opts, g, pair.theirs)
		return err
	})
	if err == nil {
		n := node(got)
		dev.scheduler = n.tune()
		err = pair.growSendBuffer(n.hasScheduler())
		dev.conn.Load().largeBuffer = pair.largeBuffer
		if err = errors.Join(err, dev.begin(n)); err != nil {
			_ = n.disconnect() // err is what matters
		}
	}
	if err != nil {
		dev.cut(errFinished)
		return nil, err
	}
	return dev, nil
}

// Reattach adopts a device whose server has died or shut down. Waiting I/O goes
// on at once, and what that server left unanswered is sent again within about 2
// seconds. So make sure first that none of its writes can still land.
//
// The device grows to the Disk's size, but keeps its read-only flag. Reattach
// fails with ErrNoDevice if no device has the identifier, and with ErrBusy if its
// server lives.
func (s *Server) Reattach(opts DeviceOptions) (*Device, error) {
	index, err := opts.index()
	if err == nil && index == anyIndex {
		if opts.Path, err = FindDevice(opts.BackendID); err == nil {
			index, err = opts.index()
		}
	}
	if err != nil {
		return nil, err
	}
	dev, err := s.adopt(node(index), &opts)
	if errors.Is(err, ErrBusy) {
		err = fmt.Errorf("%w (its server is still running; stop that first)", err)
	}
	if err != nil {
		return nil, fmt.Errorf("take over %s: %w", opts.Path, err)
	}
	return dev, nil
}

func (s *Server) adopt(n node, opts *DeviceOptions) (*Device, error) {
	if !n.shows(opts.BackendID) {
		return nil, fmt.Errorf("%w with the identifier %q", ErrNoDevice, opts.BackendID)
	}
	g := s.disk.Geometry()
	size, blockSize, err := n.shape()
	if err != nil {
		return nil, err
	}
	if blockSize != int64(g.BlockSize) || size > g.Size {
		return nil, fmt.Errorf("it has %d bytes in blocks of %d, but the disk has %d in blocks of %d (detach it, then attach anew)",
			size, blockSize, g.Size, g.BlockSize)
	}

	var pair *socketPair
	err = withDriver(func(d *driver) error {
		return retry(busyTimeout, ErrBusy, func() (err error) {
			pair, err = offerSocket(d, n, opts, func(p *socketPair) error { return p.growSendBuffer(n.hasScheduler()) })
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	defer pair.close()
	dev, err := s.serveDevice(pair, opts)
	if err != nil {
		return nil, err
	}
	err = dev.begin(n)
	// A size in the same message as the socket would be applied first, and wait
	// for the requests that only the new socket can finish.
	if err == nil && size < g.Size {
		err = dev.Resize(g.Size)
	}
	if err != nil {
		dev.stop(err)
		return nil, err
	}
	return dev, nil
}

// offerSocket fails with ErrBusy if the driver dropped the new socket. It does
// that, and reports success, until it has seen the old one die.
func offerSocket(d *driver, n node, opts *DeviceOptions, prepare func(*socketPair) error) (*socketPair, error) {
	// A child that is forked now would hold the driver's end until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := newSocketPair()
	if err != nil {
		return nil, err
	}
	if err = prepare(pair); err == nil {
		err = d.replaceSocket(int(n), opts, pair.theirs)
	}
	pair.theirs.Close()
	if err == nil && pair.hungUp() {
		err = ErrBusy
	}
	if err != nil {
		pair.close()
		return nil, err
	}
	return pair, nil
}
