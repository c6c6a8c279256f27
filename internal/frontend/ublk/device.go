package ublk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/poll"
)

// nodeTimeout is how long udev or the like may take to make a device node.
const nodeTimeout = 5 * time.Second

// Device is a kernel device in the hands of this process. Only Grow and CheckTuples may
// run beside another method.
type Device struct {
	info   deviceInfo // as it was before Start
	params params
	server *server // nil until Start has got that far
}

// Add makes a device under id, without a disk yet, and with at most that many queues.
// It removes those that an earlier process did not get to start.
func Add(id string, queues int) (*Device, error) {
	err := eachDevice(id, func(c *control, old deviceInfo) error {
		if old.State != stateDead {
			return fmt.Errorf("%s is still attached: %w", old.path(), ErrBusy)
		}
		return remove(c, old)
	})
	if err != nil {
		return nil, err
	}
	// The driver drops the features that it lacks, and the queues beyond its CPUs.
	d := &Device{info: deviceInfo{
		Queues: uint16(queues), Depth: depth, MaxRequest: maxRequest, Number: anyNumber,
		Features: neededFeatures | featureUpdateSize | featureIntegrity, Mark: markOf(id),
	}}
	err = withControl(func(c *control) error {
		if err := c.exchange(cmdAdd, anyNumber, &d.info); err != nil {
			return explainAdd(err)
		}
		d.info.State = stateDead
		if !d.info.Features.has(neededFeatures) {
			return errors.Join(errOldDriver, remove(c, d.info))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// Path returns /dev/ublkbN.
func (d *Device) Path() string { return d.info.path() }

// Queues returns how many there are. Each has a thread that sleeps in the kernel.
func (d *Device) Queues() int { return int(d.info.Queues) }

// Size returns the bytes that the device has. It follows Start, and must not run beside Grow.
func (d *Device) Size() int64 { return d.params.size() }

// ScansLater reports whether the kernel is still reading the partition table when a
// new device's Start returns. An open of the device then waits for that.
func (d *Device) ScansLater() bool { return d.info.Features.scansLater() }

// Start serves disk, and returns once the device works. For an adopted device, no
// write of its last process may be able to land any more. Close must follow either way.
func (d *Device) Start(ctx context.Context, disk block.Disk) error {
	start := d.startNew
	if d.info.State != stateDead {
		start = d.resume
	}
	if err := withControl(func(c *control) error { return start(ctx, c, disk) }); err != nil {
		return fmt.Errorf("start %s: %w", d.Path(), err)
	}
	return nil
}

func (d *Device) sysfs(name string) string { return sysfs(d.Path(), name) }

func sysfs(path, name string) string { return filepath.Join("/sys/block", filepath.Base(path), name) }

const timerFile, shortTimer = "queue/io_timeout", "500\n"

// NeedsShortTimer follows Start. If a server ends while it has every tag of a queue, only
// a request's timer tells an older driver, so a takeover may take 30 s. While the server
// lives, the timer does nothing.
func (d *Device) NeedsShortTimer() bool {
	if d.info.Features.recoversAtClose() {
		return false
	}
	now, _ := os.ReadFile(d.sysfs(timerFile))
	return string(now) != shortTimer
}

// ShortenTimer may wait for the device's I/O, so it is not for the serving process.
func ShortenTimer(path string) error {
	return os.WriteFile(sysfs(path, timerFile), []byte(shortTimer), 0)
}

func (d *Device) startNew(ctx context.Context, c *control, disk block.Disk) error {
	g := disk.Geometry()
	d.params = paramsOf(&g, d.info.Features)
	if err := c.exchange(cmdSetParams, d.info.Number, &d.params); err != nil {
		return fmt.Errorf("describe the disk: %w", err)
	}
	if !d.ScansLater() {
		if err := awaitFirstBlock(ctx, disk); err != nil {
			return err
		}
	}
	if err := d.serve(ctx, disk); err != nil {
		return err
	}
	refused := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { // or the partition scan waits for the Disk
		d.server.setMode(refusing)
		close(refused)
	})
	err := c.tell(cmdStart, d.info.Number, uint64(os.Getpid()))
	if !stop() {
		<-refused
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	poll.Until(ctx, nodeTimeout, func() bool {
		_, err = os.Stat(d.Path())
		begun, _ := os.ReadFile(d.sysfs("partscan"))
		return err == nil && string(begun) != "0\n"
	})
	return err
}

// awaitFirstBlock returns when the Disk has answered a read, in whatever way. A LUN that
// hangs then does so here, where a kill is harmless, and not in the partition scan.
func awaitFirstBlock(ctx context.Context, disk block.Disk) error {
	buf, err := disk.Borrow(ctx, disk.Geometry().BlockSize)
	if err != nil {
		return err
	}
	answered := make(chan struct{})
	go func() {
		_ = block.Do(disk, block.Request{Op: block.OpRead, Size: int64(len(buf)), Buf: buf})
		disk.Return(buf)
		close(answered)
	}()
	select {
	case <-answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (d *Device) serve(ctx context.Context, disk block.Disk) error {
	char, err := d.openChar(ctx)
	if err == nil {
		d.server, err = serve(disk, char, &d.info)
	}
	return err
}

// openChar waits for the node of the character device, and for its last user to let go.
func (d *Device) openChar(ctx context.Context) (char *os.File, err error) {
	poll.Until(ctx, nodeTimeout, func() bool {
		char, err = os.OpenFile(d.info.charPath(), os.O_RDWR, 0)
		return !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.EBUSY)
	})
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%w: another process has %s open", ErrBusy, d.info.charPath())
	} else if err != nil {
		return nil, explainOpen(err)
	}
	return char, nil
}

// Wait follows Start. It returns why the device takes no more requests to the Disk, or
// nil if that is because of Drain or Close.
func (d *Device) Wait() error {
	<-d.server.ctx.Done()
	if err := context.Cause(d.server.ctx); !errors.Is(err, errStopped) {
		return fmt.Errorf("%s is lost: %w", d.Path(), err)
	}
	return nil
}

// CheckTuples follows Start, and returns why the device carries no tuples.
func (d *Device) CheckTuples() error {
	switch {
	case d.params.hasTuples():
		for _, name := range []string{"integrity/write_generate", "integrity/read_verify"} {
			if on, _ := os.ReadFile(d.sysfs(name)); string(on) == "0\n" {
				return fmt.Errorf("%s is 0, so only requests with io_uring's PI attribute bring tuples", d.sysfs(name))
			}
		}
		return nil
	case !d.info.Features.has(featureIntegrity):
		return errors.New("this kernel's ublk driver carries no tuples; that needs Linux 7.0 or later, with CONFIG_BLK_DEV_INTEGRITY")
	}
	return fmt.Errorf("%s was made without PI; log out and in again", d.Path())
}

// Grow sets the device's size in bytes, after the Disk has grown.
func (d *Device) Grow(size int64) error {
	if !d.info.Features.has(featureUpdateSize) {
		return fmt.Errorf("%w: this kernel cannot resize %s (Linux 6.16 can); log out and in again for the new size", errors.ErrUnsupported, d.Path())
	}
	return withControl(func(c *control) error {
		if now, err := c.info(d.info.Number); err != nil || now.Mark != d.info.Mark {
			return fmt.Errorf("resize %s: %w", d.Path(), ErrNoDevice)
		}
		if err := c.tell(cmdUpdateSize, d.info.Number, uint64(size/sectorSize)); err != nil {
			return fmt.Errorf("resize %s: %w", d.Path(), err)
		}
		d.params.Sectors = uint64(size / sectorSize)
		return nil
	})
}

// Drain takes no more requests, and answers those that the Disk has until ctx ends.
func (d *Device) Drain(ctx context.Context) {
	if d.server != nil {
		d.server.drain(ctx)
	}
}

// Close lets go of the device, and does not wait for the Disk. Every request that is
// not answered then waits for Adopt or Remove.
func (d *Device) Close() {
	if d.server != nil {
		d.server.close()
	}
}
