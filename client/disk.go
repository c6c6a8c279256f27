package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Disk is an open LUN. Its methods may be called from any goroutine. It has no cache.
type Disk struct {
	lun       *lun.Disk
	blockSize int64

	room    *semaphore.Weighted // of budget, taken before ranges
	ranges  rangeLock
	flushes flushes

	mu      sync.Mutex
	closing bool           // no more calls may begin
	calls   sync.WaitGroup // and the requests that they have left behind

	patience  context.Context // ends when a caller of CloseContext will wait no longer
	giveUp    context.CancelCauseFunc
	closeOnce sync.Once
	closeErr  error
}

var _ interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
} = (*Disk)(nil)

var errClosed = fmt.Errorf("%w: %w", block.ErrShutdown, fs.ErrClosed)

// New returns the Disk of a LUN that is open already, for settings that Options
// lacks. It starts nothing. Closing the Disk closes l. Make only one Disk of a LUN.
func New(l *lun.Disk) *Disk {
	d := &Disk{lun: l, blockSize: int64(l.Geometry().BlockSize), room: semaphore.NewWeighted(budget)}
	d.patience, d.giveUp = context.WithCancelCause(context.Background())
	d.flushes.result = make(chan error, 1)
	l.Join(&d.flushes)
	return d
}

// LUN returns the layer below, which has Info, Stats and raw SCSI commands. What is
// written through it is not ordered with the Disk's own calls.
func (d *Disk) LUN() *lun.Disk { return d.lun }

// Size returns the size in bytes. It grows if the target announces that the LUN has.
func (d *Disk) Size() int64 { return d.lun.Geometry().Size }

// BlockSize returns the bytes in a logical block, without its tuple.
func (d *Disk) BlockSize() int { return int(d.blockSize) }

func (d *Disk) roundDown(off int64) int64 { return off &^ (d.blockSize - 1) }

func (d *Disk) roundUp(off int64) int64 { return d.roundDown(off + d.blockSize - 1) }

func (d *Disk) aligned(off, size int64) bool { return (off|size)&(d.blockSize-1) == 0 }

// enter counts a call in d.calls, unless it fails.
func (d *Disk) enter(ctx context.Context) error {
	if err := ended(ctx); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closing {
		return errClosed
	}
	d.calls.Add(1)
	return nil
}

// enterToChange is enter for a call that changes blocks.
func (d *Disk) enterToChange(ctx context.Context) error {
	if err := d.enter(ctx); err != nil {
		return err
	}
	if d.lun.Geometry().ReadOnly {
		d.calls.Done()
		return block.ErrReadOnly
	}
	return nil
}

// checkRange refuses a range that is not inside the disk.
func (d *Disk) checkRange(off, size int64) error {
	if total := d.Size(); off < 0 || size < 0 || size > total-off {
		return invalid("%d bytes at offset %d are not inside a disk of %d", size, off, total)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", block.ErrInvalid, fmt.Sprintf(format, args...))
}

// Close waits for the calls under way, flushes and logs out. An error means that
// writes may be lost. Calls that begin after it fail with an error that is both
// [fs.ErrClosed] and [block.ErrShutdown], and a further Close gives the first one's result.
//
// If the target is gone, Close can take as long as Options.RecoveryTimeout.
func (d *Disk) Close() error { return d.CloseContext(context.Background()) }

// CloseContext is Close, but when ctx ends it resets the connection, and the calls
// under way fail. It cuts short a Close that is waiting, too. Either way the Disk is
// closed, and nothing of it runs any more.
func (d *Disk) CloseContext(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { d.giveUp(ended(ctx)) })()
	d.closeOnce.Do(func() {
		d.mu.Lock()
		d.closing = true
		d.mu.Unlock()
		idle := make(chan struct{})
		go func() {
			d.calls.Wait()
			close(idle)
		}()
		select {
		case <-idle:
		case <-d.patience.Done():
		}
		d.lun.Leave(&d.flushes, block.Departure{Wrote: true}) // the last flush then has a loss that we have not met
		err := d.lun.Close(d.patience)
		<-idle
		d.closeErr = errors.Join(d.flushes.unreported(), err)
	})
	return d.closeErr
}
