package client

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

// A step that copies has a small or a large buffer, of so many bytes of data.
const (
	smallCopy = 64 << 10
	largeCopy = 1 << 20
	// budget bounds those buffers. Any other step counts as small, so it also bounds
	// how many steps are under way, and with that the work of the rangeLock.
	budget = 1024 * smallCopy
)

// buffer is memory that a request can keep when its caller has gone.
type buffer struct{ data, tuples []byte }

func newBufferPool(size int) *sync.Pool {
	const minBlockSize = 512
	return &sync.Pool{New: func() any {
		return &buffer{make([]byte, size), make([]byte, size/minBlockSize*pi.TupleLen)}
	}}
}

var (
	smallBuffers, largeBuffers = newBufferPool(smallCopy), newBufferPool(largeCopy)

	steps = sync.Pool{New: func() any {
		return &step{claim: claim{granted: make(chan struct{}, 1)}, result: make(chan error, 1)}
	}}
)

// step is the part of a call that has one range of blocks locked. It runs one
// request at a time on them.
type step struct {
	disk *Disk
	claim
	weight  int64      // its share of the budget
	buffers *sync.Pool // where buf is from
	buf     *buffer    // nil unless the step copies

	request   block.Request
	segments  [1][]byte  // of its tuples
	result    chan error // has room for one
	abandoned bool       // the request is pending, and the caller has left
}

// Complete implements block.Owner. A step is its own, because block.Start allocates.
func (s *step) Complete(_ *block.Request, err error) { s.result <- err }

// BatchEnd implements block.Owner.
func (*step) BatchEnd() {}

// begin locks the blocks that hold size bytes at off, for op. If copies is set, they
// are at most largeCopy bytes, and the step has a buffer for them.
func (d *Disk) begin(ctx context.Context, op block.Op, off, size int64, copies bool) (*step, error) {
	first, end := d.roundDown(off), d.roundUp(off+size)
	weight, buffers := int64(smallCopy), smallBuffers
	if copies && end-first > smallCopy {
		weight, buffers = largeCopy, largeBuffers
	}
	if d.room.Acquire(ctx, weight) != nil {
		return nil, ended(ctx)
	}
	s := steps.Get().(*step)
	s.off, s.end, s.exclusive = first, end, op != block.OpRead
	if err := d.ranges.lock(ctx, &s.claim); err != nil {
		d.room.Release(weight)
		steps.Put(s)
		return nil, err
	}
	s.disk, s.weight, s.buffers = d, weight, buffers
	if copies {
		s.buf = buffers.Get().(*buffer)
	}
	return s, nil
}

// do runs r and waits for it. If ctx can end, r must hold no memory but the step's.
// After an error only finish may follow.
func (s *step) do(ctx context.Context, r block.Request) error {
	if err := ended(ctx); err != nil {
		return err
	}
	s.request = r
	s.request.Owner = s
	s.disk.lun.Submit(&s.request)
	s.disk.lun.Kick()
	select {
	case err := <-s.result:
		return err
	case <-ctx.Done():
		s.abandoned = true
		return ended(ctx)
	}
}

// finish ends the step. An abandoned one keeps its blocks locked until its request
// is over, so that it cannot land after a later write.
func (s *step) finish() {
	if !s.abandoned {
		s.release()
		return
	}
	s.disk.calls.Go(func() {
		<-s.result
		s.release()
	})
}

func (s *step) release() {
	s.disk.ranges.unlock(&s.claim)
	if s.buf != nil {
		s.buffers.Put(s.buf)
	}
	s.disk.room.Release(s.weight)
	*s = step{claim: claim{granted: s.granted}, result: s.result}
	steps.Put(s)
}

// ended returns nil while ctx lasts, and then an error that is both its Err and its cause.
func ended(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
