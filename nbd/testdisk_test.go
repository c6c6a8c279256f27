package nbd

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds every wait for an event. Only a failing test uses it up.
const patience = 30 * time.Second

// plain is a writable disk that can do everything.
var plain = block.Geometry{Size: 1 << 20, BlockSize: 512, Trim: true, WriteZeroes: true}

// thin has an allocation map too, and zeroes fast.
var thin = block.Geometry{Size: 1 << 20, BlockSize: 512, Trim: true, WriteZeroes: true, Extents: true, FastZero: true}

func sized(size int64) block.Geometry {
	g := plain
	g.Size = size
	return g
}

// testDisk is a Disk in memory that checks the server's side of the contract.
// It starts nothing before a Kick, and completes out of order on a goroutine.
type testDisk struct {
	t       testing.TB
	mu      sync.Mutex
	changed *sync.Cond

	geometry  block.Geometry
	data      []byte
	memory    int   // bytes left to lend
	held      bool  // complete nothing
	failure   error // of every request
	borrowErr error

	lent            map[*byte]bool // true from Submit to completion
	borrowers       int            // waiting in Borrow
	queued, started []*block.Request
	seen            []block.Request // without buffer, owner and tag
	kicks           int
	closed          bool
}

func newTestDisk(t testing.TB, g block.Geometry) *testDisk {
	d := &testDisk{t: t, geometry: g, data: make([]byte, g.Size), memory: block.MaxPayload, lent: map[*byte]bool{}}
	d.changed = sync.NewCond(&d.mu)
	var worker sync.WaitGroup
	worker.Go(d.work)
	t.Cleanup(func() {
		d.set(func() { d.closed = true })
		worker.Wait()
		if len(d.lent) > 0 {
			t.Errorf("%d buffers were never returned", len(d.lent))
		}
	})
	return d
}

// set runs f under the lock.
func (d *testDisk) set(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	d.changed.Broadcast()
}

func (d *testDisk) hold()    { d.set(func() { d.held = true }) }
func (d *testDisk) release() { d.set(func() { d.held = false }) }

// wait needs the lock. It returns false if ctx ends before cond holds.
func (d *testDisk) wait(ctx context.Context, cond func() bool) bool {
	defer context.AfterFunc(ctx, func() { d.set(func() {}) })()
	for !cond() && ctx.Err() == nil {
		d.changed.Wait()
	}
	return cond()
}

func (d *testDisk) await(what string, cond func() bool) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.wait(ctx, cond) {
		d.t.Fatalf("timed out waiting for %s", what)
	}
}

func (d *testDisk) awaitStarted(n int) {
	d.t.Helper()
	d.await("requests to start", func() bool { return len(d.started) >= n })
}

func (d *testDisk) awaitLent(n int) {
	d.t.Helper()
	d.await("the number of lent buffers", func() bool { return len(d.lent) == n })
}

func (d *testDisk) awaitBorrower() {
	d.t.Helper()
	d.await("a call of Borrow", func() bool { return d.borrowers > 0 })
}

func (d *testDisk) requests() (seen []block.Request) {
	d.set(func() { seen = slices.Clone(d.seen) })
	return seen
}

func (d *testDisk) bytes(off, size int) (b []byte) {
	d.set(func() { b = slices.Clone(d.data[off : off+size]) })
	return b
}

func (d *testDisk) grow(size int64) {
	d.set(func() {
		d.data = append(d.data, make([]byte, size-d.geometry.Size)...)
		d.geometry.Size = size
	})
}

func (d *testDisk) Geometry() (g block.Geometry) {
	d.set(func() { g = d.geometry })
	return g
}

func (d *testDisk) lend(n int) []byte {
	buf := make([]byte, n)
	copy(buf, "stale")
	d.memory -= n
	d.lent[&buf[0]] = false
	d.changed.Broadcast()
	return buf
}

func (d *testDisk) TryBorrow(n int) (buf []byte) {
	d.set(func() {
		if n <= d.memory && d.borrowErr == nil {
			buf = d.lend(n)
		}
	})
	return buf
}

func (d *testDisk) Borrow(ctx context.Context, n int) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.borrowErr != nil {
		return nil, d.borrowErr
	}
	d.borrowers++
	d.changed.Broadcast()
	ok := d.wait(ctx, func() bool { return n <= d.memory })
	d.borrowers--
	if !ok {
		return nil, ctx.Err()
	}
	return d.lend(n), nil
}

func (d *testDisk) Return(buf []byte) {
	d.set(func() {
		if busy, ok := d.lent[&buf[0]]; !ok || busy {
			d.t.Errorf("Return of a buffer with lent = %v, in use = %v", ok, busy)
		}
		delete(d.lent, &buf[0])
		d.memory += len(buf)
		clear(buf) // a reply that still needs it goes wrong
	})
}

func (d *testDisk) Submit(r *block.Request) {
	d.set(func() {
		g, moves := d.geometry, r.Op == block.OpRead || r.Op == block.OpWrite
		if blockSize := int64(g.BlockSize); r.Off < 0 || r.Size < 0 || r.Off > g.Size-r.Size || r.Off%blockSize != 0 || r.Size%blockSize != 0 ||
			moves && int64(len(r.Buf)) != r.Size || r.Op == block.OpTrim && !g.Trim || r.Op == block.OpWriteZeroes && !g.WriteZeroes ||
			r.Op == block.OpExtents && (!g.Extents || len(r.Extents) == 0) || r.FastZero && !g.FastZero ||
			g.ReadOnly && r.Op != block.OpRead && r.Op != block.OpFlush && r.Op != block.OpExtents {
			d.t.Errorf("Submit of op %d, %d bytes at %d, to %+v", r.Op, r.Size, r.Off, g)
		}
		if moves {
			d.lent[&r.Buf[0]] = true
		}
		d.queued = append(d.queued, r)
		d.seen = append(d.seen, block.Request{Op: r.Op, FUA: r.FUA, NoHole: r.NoHole, FastZero: r.FastZero, Off: r.Off, Size: r.Size})
	})
}

func (d *testDisk) Kick() {
	d.set(func() {
		d.kicks++
		d.started, d.queued = append(d.started, d.queued...), nil
	})
}

func (d *testDisk) work() {
	for {
		d.mu.Lock()
		d.wait(context.Background(), func() bool { return d.closed || !d.held && len(d.started) > 0 })
		batch, err, closed := d.started, d.failure, d.closed
		d.started = nil
		for _, r := range batch {
			d.run(r)
		}
		d.changed.Broadcast()
		d.mu.Unlock()

		owners := map[block.Owner]bool{}
		for _, r := range slices.Backward(batch) {
			owners[r.Owner] = true
			r.Owner.Complete(r, err)
		}
		for owner := range owners {
			owner.BatchEnd()
		}
		if closed {
			return
		}
	}
}

func (d *testDisk) run(r *block.Request) {
	if r.Buf != nil {
		d.lent[&r.Buf[0]] = false
	}
	if d.failure != nil {
		return
	}
	switch blocks := d.data[r.Off : r.Off+r.Size]; r.Op {
	case block.OpRead:
		copy(r.Buf, blocks)
	case block.OpWrite:
		copy(blocks, r.Buf)
	case block.OpTrim, block.OpWriteZeroes:
		clear(blocks)
	case block.OpExtents:
		r.Extents = extentsOf(blocks, r.Extents)
	}
}

// extentsOf has one extent for each 4 KiB, which is a hole if it is all zeros.
func extentsOf(data []byte, room []block.Extent) []block.Extent {
	found := room[:0]
	for part := range slices.Chunk(data[:min(len(data), 4096*len(room))], 4096) {
		hole := bytes.Count(part, []byte{0}) == len(part)
		found = append(found, block.Extent{Size: int64(len(part)), Hole: hole, Zero: hole})
	}
	return found
}
