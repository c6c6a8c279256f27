package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// resizer passes the LUN's size on to the export. It has a goroutine of its own
// because the kernel holds a resize until every pending request is answered,
// and neither the log nor a logout may wait for that.
type resizer struct {
	grown chan struct{} // has room for one, and so never holds up the sender
	asks  chan chan<- error
	done  chan struct{}
}

func newResizer() resizer {
	return resizer{make(chan struct{}, 1), make(chan chan<- error), make(chan struct{})}
}

func (z resizer) wake() {
	select {
	case z.grown <- struct{}{}:
	default:
	}
}

// run calls resize for each wake and each ask, until ctx ends.
func (z resizer) run(ctx context.Context, resize func() error) {
	defer close(z.done)
	for {
		select {
		case <-ctx.Done():
			return
		case <-z.grown:
			_ = resize() // it is logged, and a rescan tries again
		case result := <-z.asks:
			result <- resize()
		}
	}
}

// ask waits for a resize that starts after the call.
func (z resizer) ask(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case z.asks <- result:
		return <-result
	case <-ctx.Done():
		return errDetaching
	}
}

// resize brings the export and the record up to the disk's size. It leaves a
// disk alone that is not answering: the kernel would hold up every NBD device's
// login and logout until it does.
func (a *attachment) resize() error {
	r, disk := a.snapshot()
	old, size := r.Size, disk.Info().Size
	if size <= old {
		return nil
	}
	log := a.log.WithFields(logrus.Fields{"old_size": old, "size": size})
	err := fmt.Errorf("the connection is %v", disk.State())
	if disk.State() == lun.Running {
		err = a.export.Grow(size)
	}
	if err != nil {
		advice := "; try iserctl rescan"
		if errors.Is(err, errors.ErrUnsupported) {
			advice = ""
		}
		log.WithError(err).Error("the LUN has grown, but the device has not" + advice)
		return err
	}
	err = a.amend(func() { a.record.Size = size })
	if log.Info("resized"); err != nil {
		log.WithError(err).Warn("the record keeps the old size")
	}
	return nil
}

func (a *attachment) rescan(ctx context.Context, disk *lun.Disk) (control.Growth, error) {
	before, _ := a.snapshot()
	if _, err := disk.Rescan(ctx); err != nil {
		return control.Growth{}, fmt.Errorf("rescan %s: %w", before.Name(), err)
	}
	err := a.resizer.ask(ctx)
	after, _ := a.snapshot()
	return control.Growth{OldSize: before.Size, Size: after.Size}, err
}
