package ublk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/host/uring"
)

const (
	// releaseTimeout is how long the kernel may take to notice that a server is gone. It
	// outlasts the default timer of a request.
	releaseTimeout = 40 * time.Second
	// cancelTime lets the kernel's worker finish, which cancels every fetch after a
	// server's end and would take the next server's too. Nothing shows when it has.
	cancelTime = 200 * time.Millisecond
)

// Adopt returns the device that another process has started under id. It changes
// nothing before Start.
func Adopt(id string) (*Device, error) {
	info, err := find(id)
	if err != nil {
		return nil, err
	}
	return &Device{info: info}, nil
}

func (d *Device) resume(ctx context.Context, c *control, disk block.Disk) (err error) {
	if err := d.awaitRelease(ctx, c); err != nil {
		return err
	}
	if d.params, err = c.params(d.info.Number); err != nil {
		return err
	}
	g := disk.Geometry()
	if err := d.params.fit(&g); err != nil {
		return err
	}
	if !d.info.Features.recoversAtClose() {
		if err := d.completeLastTakeover(ctx); err != nil {
			return err
		}
	}
	poll.Until(ctx, releaseTimeout, func() bool {
		err = c.tell(cmdStartRecovery, d.info.Number, 0)
		return !errors.Is(err, unix.EBUSY)
	})
	if err != nil {
		return fmt.Errorf("begin the recovery: %w", err)
	}
	// From here on, giving up costs the next process more than going on does.
	if err := d.serve(context.WithoutCancel(ctx), disk); err != nil {
		return err
	}
	return c.tell(cmdEndRecovery, d.info.Number, uint64(os.Getpid()))
}

// awaitRelease returns once the kernel has taken the last server's requests back.
func (d *Device) awaitRelease(ctx context.Context, c *control) (err error) {
	var now deviceInfo
	released := poll.Until(ctx, releaseTimeout, func() bool {
		now, err = c.info(d.info.Number)
		if errors.Is(err, unix.ENODEV) || err == nil && (now.Mark != d.info.Mark || now.State == stateDead) {
			err = ErrNoDevice
		}
		return err != nil || now.State == stateQuiesced
	})
	if !released {
		return fmt.Errorf("%w: the kernel still counts another process as its server", ErrBusy)
	}
	return err
}

// completeLastTakeover is for a driver that resets its queues in cmdStartRecovery. That
// command needs each queue to have had a thread since the last one. If a process died
// in between, it fails for ever or, with several queues, crashes the kernel. So a thread
// fetches from each queue and ends. A queue that has had one refuses that.
func (d *Device) completeLastTakeover(ctx context.Context) error {
	char, err := d.openChar(ctx)
	if err != nil {
		return err
	}
	defer char.Close()
	cancelled := false
	for id := range d.info.Queues {
		fetched, err := fetchAndEnd(char, id, d.info.Depth)
		if err != nil {
			return err
		}
		cancelled = cancelled || fetched
	}
	if cancelled {
		time.Sleep(cancelTime)
	}
	return nil
}

// fetchAndEnd is the shortest life of a queue's thread. It reports whether the driver took it.
func fetchAndEnd(char *os.File, queue, depth uint16) (fetched bool, err error) {
	var ring *uring.Ring
	<-onOwnThread(func() {
		if ring, err = uring.New(int(depth)); err != nil {
			return
		}
		for tag := range depth {
			addCommand(ring, int(char.Fd()), cmdFetch, queue, tag, 0)
		}
		err = ring.Enter(false)
		_, refused := ring.Next()
		fetched = !refused
	})
	if ring != nil {
		ring.Close()
	}
	return fetched, err
}
