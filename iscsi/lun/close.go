package lun

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/iserctl/iserctl/block"
)

// shutdown is what Close has to stop and to wait for.
type shutdown struct {
	stop       context.CancelFunc // ends the background goroutines
	background sync.WaitGroup

	writers sync.WaitGroup // the calls of Do that change blocks
	begun   bool           // no more of those may begin; the Disk's mutex guards it

	once sync.Once
	err  error
}

// Close refuses new requests, waits for the pending ones, flushes and logs out.
// When ctx ends it gives up: pending requests fail, and the connection is reset.
// Either way the Disk is closed. An error means that writes may not be durable.
//
// The arena is freed unless buffers are still on loan.
func (d *Disk) Close(ctx context.Context) error {
	d.shutdown.once.Do(func() {
		d.shutdown.err = d.drainAndFlush(ctx)
		d.shutdown.stop()
		// A rescan waits for its command, and only the end of the link cuts that short.
		d.mu.Lock()
		early := d.links
		d.mu.Unlock()
		logOut(ctx, early...)
		d.shutdown.background.Wait()
		last := d.links
		d.fail(Closed, block.ErrShutdown)
		logOut(ctx, last...)
		d.directs.Wait()
		for _, q := range d.queues {
			<-q.drain()
		}
		writeInDoubt := slices.ContainsFunc(last, func(l *link) bool { return l.writeInDoubt.Load() })
		d.mu.Lock()
		d.info.Fenced = len(d.recovery.unfenced) == 0 && !writeInDoubt
		d.info.Flushed = !d.cache.dirty()
		d.mu.Unlock()
		d.changes.close()
		d.events.close()
		_ = d.arena.Close() // with buffers on loan, leaking is the safe choice
	})
	return d.shutdown.err
}

// drainAndFlush waits for the pending requests, and makes all writes durable.
func (d *Disk) drainAndFlush(ctx context.Context) error {
	d.mu.Lock()
	d.shutdown.begun = true
	d.mu.Unlock()
	written := make(chan struct{})
	go func() {
		d.shutdown.writers.Wait() // which the end of the Disk cuts short
		close(written)
	}()
	drained := []<-chan struct{}{written}
	for _, q := range d.queues {
		drained = append(drained, q.drain())
	}
	for _, c := range drained {
		select {
		case <-c:
		case <-ctx.Done():
			return fmt.Errorf("requests were still pending: %w", context.Cause(ctx))
		}
	}
	if d.geometry.ReadOnly || d.State() != Running && d.cache.clean() {
		return nil
	}
	var err error
	select {
	case err = <-block.Start(lastCall{d.queues[0]}, block.Request{Op: block.OpFlush}):
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil && !d.cache.clean() || errors.Is(err, block.ErrWritesLost) {
		return fmt.Errorf("the last flush failed: %w", err)
	}
	return nil
}

// lastCall is a queue as Close uses it, once it refuses everybody else.
type lastCall struct{ *queue }

func (q lastCall) Submit(r *block.Request) { q.submit(r, byClose) }
