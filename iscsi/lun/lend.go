package lun

import (
	"context"
	"errors"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/mem"
)

var _ block.Lender = (*queue)(nil)

// TryBorrow implements block.Disk.
func (d *Disk) TryBorrow(n int) []byte { return d.arena.TryGet(n) }

// Borrow implements block.Disk.
func (d *Disk) Borrow(ctx context.Context, n int) ([]byte, error) {
	return borrowed(d.arena.Get(ctx, n))
}

// Return implements block.Disk.
func (d *Disk) Return(buf []byte) { d.arena.Put(buf) }

// TryBorrow implements block.Lender.
func (q *queue) TryBorrow(n int) []byte { return q.buffers.TryGet(n) }

// Borrow implements block.Lender.
func (q *queue) Borrow(ctx context.Context, n int) ([]byte, error) {
	return borrowed(q.buffers.Get(ctx, n))
}

// Return implements block.Lender.
func (q *queue) Return(buf []byte) { q.buffers.Put(buf) }

func borrowed(buf []byte, err error) ([]byte, error) {
	if errors.Is(err, mem.ErrClosed) {
		err = block.ErrShutdown
	}
	return buf, err
}
