package client

import (
	"context"
	"errors"
	"sync"

	"github.com/iserctl/iserctl/block"
)

// Flush makes every write that has succeeded durable. It also fails if the target may
// have lost one, as by a power loss, with [block.ErrWritesLost]. Then
// write again what came after the last good Flush.
//
// A loss is reported once for the whole Disk, as fsync does for an open file: to
// the calls that are waiting then, or else to the next Flush or to Close.
func (d *Disk) Flush(ctx context.Context) error {
	if err := d.enter(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	r := d.joinFlush()
	select {
	case <-r.done:
		d.flushes.heard(r)
		return r.err
	case <-ctx.Done():
		return ended(ctx)
	}
}

// flushes runs one flush at a time, for all who asked while the last one ran. So
// the flush that learns of a loss is never overtaken by one that succeeds.
type flushes struct {
	mu      sync.Mutex
	running bool
	next    *round // nil until somebody asks
	unheard *round // it met a loss that no caller has been given yet
}

// round is one flush.
type round struct {
	done chan struct{}
	err  error
}

// joinFlush returns a round that has not begun.
func (d *Disk) joinFlush() *round {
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
	return f.next
}

func (d *Disk) runFlushes() {
	for r := d.flushes.take(); r != nil; r = d.flushes.take() {
		d.flushes.settle(r, block.Do(d.lun, block.Request{Op: block.OpFlush}))
	}
}

// take returns the round to run, or nil when none is wanted.
func (f *flushes) take() *round {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.next
	f.next, f.running = nil, r != nil
	return r
}

func (f *flushes) settle(r *round, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unheard != nil {
		err = f.unheard.err
	}
	// A flush that never reached the target has taken no news of a loss.
	if r.err = err; err != nil && !errors.Is(err, block.ErrTransport) && !errors.Is(err, block.ErrShutdown) {
		f.unheard = r
	}
	close(r.done)
}

func (f *flushes) heard(r *round) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unheard == r {
		f.unheard = nil
	}
}

// loss returns the error that only cancelled calls were to get, if there is one.
func (f *flushes) loss() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unheard == nil {
		return nil
	}
	return f.unheard.err
}
