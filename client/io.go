package client

import (
	"context"
	"fmt"
	"io"

	"github.com/iserctl/iserctl/block"
)

// ReadAt implements [io.ReaderAt]. After an error, p holds no data beyond n.
func (d *Disk) ReadAt(p []byte, off int64) (n int, err error) {
	return d.ReadAtContext(context.Background(), p, off)
}

// WriteAt implements [io.WriterAt]. A write that passes the end of the disk stores
// what fits, and fails with [io.ErrShortWrite]. After any other error, each block
// beyond n may be old or new. The data is durable after the next Flush.
func (d *Disk) WriteAt(p []byte, off int64) (n int, err error) {
	return d.WriteAtContext(context.Background(), p, off)
}

// ReadAtContext is ReadAt, but returns when ctx ends.
func (d *Disk) ReadAtContext(ctx context.Context, p []byte, off int64) (n int, err error) {
	if err := d.enter(ctx); err != nil {
		return 0, err
	}
	defer d.calls.Done()
	inside, err := d.clip(p, off)
	if err != nil {
		return 0, err
	}
	if n, err = d.read(ctx, inside, off); err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAtContext is WriteAt, but returns when ctx ends. The write may still land
// then, but never after a later one.
func (d *Disk) WriteAtContext(ctx context.Context, p []byte, off int64) (n int, err error) {
	if err := d.enterToChange(ctx); err != nil {
		return 0, err
	}
	defer d.calls.Done()
	inside, err := d.clip(p, off)
	if err != nil {
		return 0, err
	}
	if n, err = d.write(ctx, inside, off); err == nil && n < len(p) {
		err = fmt.Errorf("%w: %d bytes at offset %d pass the end of the disk", io.ErrShortWrite, len(p), off)
	}
	return n, err
}

// clip returns the part of p that lies inside the disk.
func (d *Disk) clip(p []byte, off int64) ([]byte, error) {
	if off < 0 {
		return nil, invalid("the offset %d is negative", off)
	}
	return p[:min(int64(len(p)), max(d.Size()-off, 0))], nil
}

// cut returns how many of size bytes at off the next step moves, and whether it has
// to copy them. The target can reach a request's memory until it has answered, so
// a call that may leave before that never lends the caller's.
func (d *Disk) cut(ctx context.Context, off int64, size int) (n int, copies bool) {
	ragged := !d.aligned(off, int64(size))
	if ctx.Done() != nil || !d.aligned(off, 0) || ragged && size <= smallCopy {
		return min(size, largeCopy-int(off-d.roundDown(off))), true
	}
	return min(int(d.roundDown(int64(size))), block.MaxPayload), false
}

func (d *Disk) read(ctx context.Context, p []byte, off int64) (int, error) {
	return d.inSteps(ctx, block.OpRead, p, off, (*step).read)
}

func (d *Disk) write(ctx context.Context, p []byte, off int64) (int, error) {
	return d.inSteps(ctx, block.OpWrite, p, off, (*step).write)
}

// inSteps calls move for each part of p in turn, and returns how many bytes were moved.
func (d *Disk) inSteps(ctx context.Context, op block.Op, p []byte, off int64,
	move func(s *step, ctx context.Context, part []byte, off int64) error) (done int, err error) {
	for done < len(p) {
		at := off + int64(done)
		n, copies := d.cut(ctx, at, len(p)-done)
		s, err := d.begin(ctx, op, at, int64(n), copies)
		if err != nil {
			return done, err
		}
		err = move(s, ctx, p[done:][:n], at)
		if s.finish(); err != nil {
			return done, err
		}
		done += n
	}
	return done, nil
}

func (s *step) read(ctx context.Context, p []byte, off int64) error {
	if s.buf == nil {
		return s.do(ctx, s.whole(block.OpRead, p))
	}
	err := s.do(ctx, s.whole(block.OpRead, s.buf.data))
	if err == nil {
		copy(p, s.buf.data[off-s.off:])
	}
	return err
}

func (s *step) write(ctx context.Context, p []byte, off int64) error {
	switch {
	case s.buf == nil:
		return s.do(ctx, s.whole(block.OpWrite, p))
	case int64(len(p)) < s.end-s.off:
		return s.patch(ctx, p, off)
	}
	copy(s.buf.data, p)
	return s.do(ctx, s.whole(block.OpWrite, s.buf.data))
}

// whole returns the request for all of the step's blocks, which are at the start of buf.
func (s *step) whole(op block.Op, buf []byte) block.Request {
	size := s.end - s.off
	return block.Request{Op: op, Off: s.off, Size: size, Buf: buf[:size]}
}
