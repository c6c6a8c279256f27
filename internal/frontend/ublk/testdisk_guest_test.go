//go:build guest

package ublk

import (
	"context"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/host/uring"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/pi"
)

// testDisk is a SharedDisk in memory. Like a LUN, it completes on a goroutine of its own.
type testDisk struct {
	geometry block.Geometry
	arena    *mem.Arena
	requests chan *block.Request

	mu         sync.Mutex
	data       []byte
	judge      func(*block.Request) error // it may wait, and holds up the later requests
	withTuples int
	departures []block.Departure
}

func newTestDisk(t *testing.T, arenaSize int) *testDisk {
	t.Helper()
	d := &testDisk{
		geometry: block.Geometry{Size: 8 << 20, BlockSize: 512, Trim: true, WriteZeroes: true, PIType: pi.Type1},
		requests: make(chan *block.Request, 4*depth), data: make([]byte, 8<<20),
	}
	var err error
	d.arena, err = mem.NewArena(arenaSize)
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for r := range d.requests {
			owner := r.Owner
			owner.Complete(r, d.run(r))
			owner.BatchEnd()
		}
	})
	t.Cleanup(func() {
		close(d.requests)
		running.Wait()
		must(t, d.arena.Close()) // it fails if memory is still on loan
	})
	return d
}

func (d *testDisk) run(r *block.Request) error {
	d.mu.Lock()
	judge := d.judge
	d.mu.Unlock()
	if judge != nil {
		if err := judge(r); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.Op == block.OpWrite {
		copy(d.data[r.Off:], r.Buf)
	} else {
		copy(r.Buf, d.data[r.Off:])
	}
	if r.PI.Tuples.Segments != nil {
		d.withTuples++
		pi.Generate(pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: uint32(r.Off / 512)}, r.Buf, r.PI.Tuples.Segments[0])
	}
	return nil
}

func (d *testDisk) setJudge(judge func(*block.Request) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.judge = judge
}

// stall has the next request wait for its result, and tells when that has begun.
func (d *testDisk) stall() (begun <-chan struct{}, result chan<- error) {
	b, r := make(chan struct{}), make(chan error)
	d.setJudge(func(*block.Request) error {
		d.setJudge(nil)
		close(b)
		return <-r
	})
	return b, r
}

func (d *testDisk) Geometry() block.Geometry                          { return d.geometry }
func (d *testDisk) TryBorrow(n int) []byte                            { return d.arena.TryGet(n) }
func (d *testDisk) Borrow(ctx context.Context, n int) ([]byte, error) { return d.arena.Get(ctx, n) }
func (d *testDisk) Return(buf []byte)                                 { d.arena.Put(buf) }
func (d *testDisk) Submit(r *block.Request)                           { d.requests <- r }
func (d *testDisk) Kick()                                             {}
func (d *testDisk) Join(block.Owner)                                  {}
func (d *testDisk) Leave(_ block.Owner, how block.Departure) {
	d.departures = append(d.departures, how)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig is a device under the test's name. Its process opens it, which the product never does.
type rig struct {
	*Device
	t    *testing.T
	disk *testDisk
}

func newRig(t *testing.T, disk *testDisk, queues int) *rig {
	t.Helper()
	_, err := Load(t.Context())
	must(t, err)
	r := &rig{t: t, disk: disk}
	r.Device, err = Add(t.Name(), queues)
	must(t, err)
	t.Cleanup(func() {
		r.Close()
		must(t, Remove(t.Name()))
	})
	return r
}

// start returns the open disk, for direct I/O, once the partition scan is over.
func (r *rig) start() (fd int) {
	r.t.Helper()
	must(r.t, r.Start(r.t.Context(), r.disk))
	f, err := os.OpenFile(r.Path(), os.O_RDWR|unix.O_DIRECT, 0)
	must(r.t, err)
	r.t.Cleanup(func() { f.Close() })
	return int(f.Fd())
}

func (r *rig) takeOver() {
	r.t.Helper()
	var err error
	r.Device, err = Adopt(r.t.Name())
	must(r.t, err)
	must(r.t, r.Start(r.t.Context(), r.disk))
}

func aligned(t *testing.T, n int) []byte {
	t.Helper()
	b, err := uring.NewBuffer(n)
	must(t, err)
	t.Cleanup(func() { must(t, b.Free()) })
	return b
}

func later(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func pwrite(fd int, b []byte, off int64) error {
	_, err := unix.Pwrite(fd, b, off)
	return err
}
