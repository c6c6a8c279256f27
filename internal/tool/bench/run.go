package bench

import (
	"context"
	crand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

// run is what the workers share.
type run struct {
	Load
	disk   block.Disk
	start  time.Time
	places uint64        // where a request can begin
	next   atomic.Uint64 // counts the requests of a sequential load
}

// Run puts l on the whole disk until its time is up, a request fails or ctx ends.
// The Result is nil only if the load was refused; else it covers the requests
// that succeeded. Run waits for all that it submitted, so to get away from a hung
// target the caller closes the disk once ctx has ended.
func Run(ctx context.Context, disk block.Disk, l Load) (*Result, error) {
	g := disk.Geometry()
	if err := l.Check(); err != nil {
		return nil, err
	}
	if err := l.fits(g); err != nil {
		return nil, err
	}
	r := &run{Load: l, disk: disk, places: uint64(g.Size / int64(l.BlockSize))}
	workers := make([]*worker, l.Queues)
	for i := range workers {
		workers[i] = &worker{run: r, wake: make(chan struct{}, 1)}
		defer workers[i].returnBuffers()
	}
	for i := range l.Depth {
		if !workers[i%l.Queues].addSlot() {
			return nil, badf("the buffers have room for a depth of %d with this load; lower --depth or --block-size", i)
		}
	}

	r.start = time.Now()
	group, running := errgroup.WithContext(ctx)
	for _, w := range workers {
		group.Go(func() error { return w.work(running) })
	}
	err := group.Wait()
	elapsed := time.Since(r.start)

	all := workers[0]
	for _, w := range workers[1:] {
		all.reads.Merge(&w.reads)
		all.writes.Merge(&w.writes)
	}
	return newResult(l, elapsed, err == nil, &all.reads, &all.writes), err
}

// slot is one request that is submitted again and again.
type slot struct {
	block.Request
	// A read must not replace the random data, which a target cannot compress.
	readBuf, writeBuf []byte
	began, ended      time.Duration // since the start of the run
	err               error
}

// worker keeps its slots in flight. Like the receiver of an NBD client, it has a
// goroutine of its own and kicks once for each batch.
type worker struct {
	*run
	slots         []*slot // indexed by Request.Tag
	reads, writes histogram.Histogram
	wake          chan struct{}

	mu   sync.Mutex
	done []*slot
}

// addSlot reports false if the disk has no more memory to lend.
func (w *worker) addSlot() bool {
	s := &slot{Request: block.Request{Size: int64(w.BlockSize), Owner: w, Tag: uint64(len(w.slots))}}
	w.slots = append(w.slots, s)
	if w.readPercent() > 0 {
		if s.readBuf = w.disk.TryBorrow(int(s.Size)); s.readBuf == nil {
			return false
		}
	}
	if w.Writes() {
		if s.writeBuf = w.disk.TryBorrow(int(s.Size)); s.writeBuf == nil {
			return false
		}
		_, _ = crand.Read(s.writeBuf) // it never fails
	}
	return true
}

func (w *worker) returnBuffers() {
	for _, s := range w.slots {
		for _, buf := range [][]byte{s.readBuf, s.writeBuf} {
			if buf != nil {
				w.disk.Return(buf)
			}
		}
	}
}

// work returns when the disk has given every slot back.
func (w *worker) work(ctx context.Context) (err error) {
	batch := make([]*slot, 0, len(w.slots))
	w.done = make([]*slot, 0, len(w.slots))
	for _, s := range w.slots {
		w.submit(s)
	}
	for pending := len(w.slots); pending > 0; {
		w.disk.Kick()
		<-w.wake
		w.mu.Lock()
		batch, w.done = w.done, batch[:0]
		w.mu.Unlock()
		if err == nil {
			err = ctx.Err() // first, because closing the disk then fails requests too
		}
		for _, s := range batch {
			if failure := w.count(s); err == nil {
				err = failure
			}
			if err == nil && s.ended < w.Duration {
				w.submit(s)
			} else {
				pending--
			}
		}
	}
	return err
}

func (w *worker) submit(s *slot) {
	s.Op, s.Buf = block.OpWrite, s.writeBuf
	if rand.IntN(100) < w.readPercent() {
		s.Op, s.Buf = block.OpRead, s.readBuf
	}
	if w.random() {
		s.Off = int64(rand.Uint64N(w.places)) * s.Size
	} else {
		s.Off = int64((w.next.Add(1)-1)%w.places) * s.Size
	}
	s.began = time.Since(w.start)
	w.disk.Submit(&s.Request)
}

func (w *worker) count(s *slot) error {
	name, h := "read", &w.reads
	if s.Op == block.OpWrite {
		name, h = "write", &w.writes
	}
	if s.err != nil {
		return fmt.Errorf("the %s at byte %d failed: %w", name, s.Off, s.err)
	}
	h.Add(s.ended - s.began)
	return nil
}

// Complete implements block.Owner.
func (w *worker) Complete(r *block.Request, err error) {
	s := w.slots[r.Tag]
	s.ended, s.err = time.Since(w.start), err
	w.mu.Lock()
	w.done = append(w.done, s)
	w.mu.Unlock()
}

// BatchEnd implements block.Owner.
func (w *worker) BatchEnd() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
