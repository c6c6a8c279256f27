package client

import (
	"context"
	"errors"
	"sync"

	"github.com/iserctl/iserctl/block"
)

// Flush makes every write that has succeeded durable. It fails with [block.ErrWritesLost]
// if the target may have lost one, as by a power loss. Then write again what came after
// the last good Flush.
//
// A loss is reported once for the whole Disk, as fsync does for an open file: to
// the calls that are waiting then, or else to the next Flush or to Close.
func (d *Disk) Flush(ctx context.Context) error {
	if err := d.enter(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	r, known := d.joinFlush()
	select {
	case <-r.done:
		if loss := d.flushes.lossSince(known); loss != nil {
			return loss
		}
		return r.err
	case <-ctx.Done():
		return ended(ctx)
	}
}

// flushes runs one flush at a time, for all who asked while the last one ran. So
// the flush that learns of a loss is never overtaken by one that succeeds.
//
// It has joined the LUN as a client, so that no other's flush takes a loss away from it.
type flushes struct {
	result chan error // of the flush that runs

	mu      sync.Mutex
	running bool
	next    *round // nil until somebody asks
	// losses counts the flushes that met one, and reported how many of those a caller has had.
	losses, reported int
	lastLoss         error
}

func (f *flushes) Complete(_ *block.Request, err error) { f.result <- err }

func (*flushes) BatchEnd() {}

// round is one flush.
type round struct {
	done chan struct{}
	err  error
}

// joinFlush returns a round that has not begun, and the losses that were reported before now.
func (d *Disk) joinFlush() (r *round, known int) {
	f := &d.flushes
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.next == nil {
		f.next = &round{done: make(chan struct{})}
	}
	if !f.running {
		f.running = true
		d.calls.Go(d.runFlushes)
	}
	return f.next, f.reported
}

func (d *Disk) runFlushes() {
	f := &d.flushes
	for r := f.take(); r != nil; r = f.take() {
		d.lun.Submit(&block.Request{Op: block.OpFlush, Owner: f})
		d.lun.Kick()
		f.settle(r, <-f.result)
	}
}

// take returns the round that is due. If there is none, the runner must end.
func (f *flushes) take() (r *round) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r, f.next = f.next, nil
	f.running = r != nil
	return r
}

func (f *flushes) settle(r *round, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.err = err; errors.Is(err, block.ErrWritesLost) {
		f.losses, f.lastLoss = f.losses+1, err
	}
	close(r.done)
}

// lossSince reports a loss beyond the first known ones, if there is one.
func (f *flushes) lossSince(known int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.losses == known {
		return nil
	}
	f.reported = f.losses
	return f.lastLoss
}

// unreported returns the loss that only cancelled calls were to get, if there is one.
func (f *flushes) unreported() error {
	f.mu.Lock()
	known := f.reported
	f.mu.Unlock()
	return f.lossSince(known)
}
