package ublk

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
)

// mode is what the queues do with the kernel's requests. It only ever rises.
type mode uint32

const (
	serving  mode = iota
	refusing      // fail them all, and do not wait for the Disk
	draining      // answer those that the Disk has, leave the others to the next server, and end
	halting       // end now
)

// server joins a device's queues to a Disk. It owns the flushes of them all, because
// to the Disk the kernel is one client: any of its flushes may tell it of lost writes.
type server struct {
	disk      block.Disk
	blockSize int
	char      *os.File
	queues    []*queue
	mode      atomic.Uint32

	// ctx ends with the mode serving. If a queue has failed, that is the cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

var errStopped = errors.New("the device was stopped")

// serve returns once every queue waits for requests. The server owns char, even if it fails.
func serve(disk block.Disk, char *os.File, info *deviceInfo) (*server, error) {
	s := &server{disk: disk, blockSize: disk.Geometry().BlockSize, char: char}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if shared, ok := disk.(block.SharedDisk); ok {
		shared.Join(s)
	}
	for id, to := range queuesOf(disk, int(info.Queues)) {
		s.queues = append(s.queues, newQueue(s, uint16(id), int(info.Depth), to))
	}
	for _, q := range s.queues {
		if err := q.start(); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

// queuesOf pairs the device's n queues with the Disk's. The kernel makes no more than it
// has CPUs, and an adopted device keeps its number. Then the Disk spreads the requests.
func queuesOf(disk block.Disk, n int) []block.Queue {
	if multi, ok := disk.(block.MultiQueueDisk); ok && len(multi.Queues()) == n {
		return multi.Queues()
	}
	queues := make([]block.Queue, n)
	for i := range queues {
		queues[i] = disk
	}
	return queues
}

// Complete implements block.Owner.
func (s *server) Complete(r *block.Request, err error) {
	s.queues[r.Tag/maxDepth].Complete(r, err)
}

// BatchEnd implements block.Owner.
func (s *server) BatchEnd() {
	for _, q := range s.queues {
		q.BatchEnd()
	}
}

func (s *server) currentMode() mode { return mode(s.mode.Load()) }

func (s *server) setMode(m mode) {
	s.mode.Store(uint32(m))
	s.cancel(errStopped)
	for _, q := range s.queues {
		q.mailbox.wake()
	}
}

// drain returns when the kernel has the answers of the Disk, or when ctx ends.
func (s *server) drain(ctx context.Context) {
	s.setMode(draining)
	for _, q := range s.queues {
		select {
		case <-q.gone:
		case <-ctx.Done():
		}
	}
}

// close lets go of the device, whose unanswered requests go back to the kernel.
func (s *server) close() {
	s.setMode(halting)
	var how block.Departure
	idle := true
	for _, q := range s.queues {
		idle = q.close() && idle
		how.Wrote, how.MissedFlush = how.Wrote || q.wrote, how.MissedFlush || q.missedFlush
	}
	s.char.Close()
	// A client that stays counts as one that has not heard of a failed flush.
	if shared, ok := s.disk.(block.SharedDisk); ok && idle {
		shared.Leave(s, how)
	}
}
