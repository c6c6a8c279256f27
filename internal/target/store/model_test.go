package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

const (
	simImage     = "disk.img"
	modelRegions = 4
	regionBlocks = 20
	modelBlocks  = modelRegions * regionBlocks
)

// version is one content that a block has been given.
type version struct {
	data  []byte
	acked int // the clock when its write returned success, or 0
}

// model drives a LUN on a simulated disk, and knows what each block may hold. It
// runs in a synctest bubble, where the sweeps take no time.
type model struct {
	*testing.T
	*rand.Rand
	disk    *simdisk.Disk
	options Options
	lun     *LUN

	history [modelBlocks][]version // from the last that is flushed
	clock   int
	quiet   int          // the region that gets no writes
	fuse    atomic.Int32 // calls until the fault; it has passed at 0
	nested  bool         // an operation is running inside another
	repairs int
}

func newModel(t *testing.T, seed uint64) *model {
	blockSize, piType := []int{512, 4096, 512, 512, 512, 512, 512}[seed%7], pi.Type(1+seed%3)
	m := &model{T: t, Rand: rand.New(rand.NewPCG(seed, 1)), disk: simdisk.New(seed, blockSize)}
	m.options = Options{Size: modelBlocks * int64(blockSize), BlockSize: blockSize, PIType: &piType, RegionSize: regionBlocks * blockSize}
	if seed%5 < 2 {
		makeSparse(t, m.disk, m.options)
	}
	for i := range m.history {
		m.history[i] = []version{{data: make([]byte, blockSize)}}
	}
	t.Cleanup(func() { m.lun.Close() })
	return m
}

// makeSparse creates a LUN of format version 2, whatever its size.
func makeSparse(t *testing.T, disk *simdisk.Disk, o Options) {
	fsys := disk.Process()
	meta, err := format{o.BlockSize, *o.PIType, ID{1}, true}.encode()
	check(t, errors.Join(err, publishBytes(fsys, simImage+metaSuffix, meta)))
	for suffix, size := range map[string]int64{"": o.Size, tuplesSuffix: o.Size / int64(o.BlockSize) * pi.TupleLen} {
		check(t, publish(fsys, simImage+suffix, func(f vfs.File) error { return f.Truncate(size) }))
	}
}

// arm makes fault happen just before one of the next calls. Until then, now and
// again a write overlaps a sync, or a sync and a sweep overlap a write.
func (m *model) arm(calls int32, fault func()) {
	m.fuse.Store(1 + m.Int32N(calls))
	m.disk.Before(func(call, path string) error {
		if m.fuse.Add(-1) == 0 {
			fault()
		}
		if path != simImage && path != simImage+tuplesSuffix || m.lun == nil || m.nested || m.lun.pending.any() ||
			m.lun.unmapping.any.Load() || !m.lun.started.Load() || m.IntN(12) > 0 {
			return nil
		}
		m.nested = true
		switch {
		case call == "sync" && m.lun.ranges.idle():
			m.write()
		case call != "sync" && m.lun.syncs.mu.TryLock():
			m.lun.syncs.mu.Unlock()
			m.flush()
			rest()
		}
		m.nested = false
		return nil
	})
}

// rest lets the flushed regions be cleared.
func rest() {
	time.Sleep(2*sweepInterval + time.Millisecond)
	synctest.Wait()
}

// reopen takes the place of a dead process, and reports whether the new one started.
func (m *model) reopen() bool {
	if old := m.lun; old != nil {
		m.lun = nil
		old.Close()
	}
	m.options.FS = m.disk.Process()
	l, err := Open(simImage, m.options)
	if err != nil && !errors.Is(err, simdisk.ErrDead) {
		m.Fatal(err)
	}
	if m.lun = l; l != nil {
		m.repairs += l.Repaired()
	}
	return l != nil
}

func (m *model) write() {
	const plain, unmap, same, zeros = 0, 1, 2, 3
	lba, n := m.IntN(modelBlocks), 1+m.IntN(10)
	if n = min(n, modelBlocks-lba); lba/regionBlocks == m.quiet || (lba+n-1)/regionBlocks == m.quiet {
		return
	}
	l, r := m.lun, emptyRun(m.lun, n)
	kind := plain
	if m.IntN(5) == 0 {
		kind = []int{unmap, unmap, same, zeros}[m.IntN(4)]
	}
	if _, full := l.image.Room(); full && kind == unmap && m.nested {
		kind = plain // it would sync, and may be running inside a sync
	}
	for i := 0; kind != unmap && kind != zeros && i < n; i++ {
		if block := r.data[i*l.blockSize:][:l.blockSize]; kind == same && i > 0 {
			copy(block, r.data)
		} else {
			binary.BigEndian.PutUint64(block, m.Uint64())
			copy(block[l.blockSize-8:], block)
		}
	}
	pi.Generate(l.params(uint64(lba)), r.data, r.tuples)
	for i := range n {
		m.history[lba+i] = append(m.history[lba+i], version{data: r.data[i*l.blockSize:][:l.blockSize]})
	}
	var err error
	switch first := r.part(l, 0, 1); kind {
	case same, zeros:
		err = l.WriteSame(uint64(lba), uint64(n), first.data, first.tuples, true)
	case unmap:
		err = l.Unmap(uint64(lba), uint64(n))
	default:
		err = l.Write(uint64(lba), r.data, r.tuples)
	}
	m.clock++
	for i := 0; err == nil && i < n; i++ {
		m.history[lba+i][len(m.history[lba+i])-1].acked = m.clock
	}
}

// since drops the versions that an acknowledged write had replaced by then.
func since(versions []version, clock int) []version {
	for i, v := range slices.Backward(versions) {
		if v.acked > 0 && v.acked <= clock {
			return versions[i:]
		}
	}
	return versions
}

func (m *model) flush() {
	if began := m.clock; m.lun.Sync() == nil {
		for i := range m.history {
			m.history[i] = since(m.history[i], began)
		}
	}
}

// work goes on until the armed fault has happened.
func (m *model) work() {
	for m.fuse.Load() > 0 {
		switch m.IntN(10) {
		case 0:
			m.flush()
		case 1:
			time.Sleep(time.Duration(m.Int64N(int64(3 * sweepInterval))))
			synctest.Wait()
		default:
			m.write()
		}
	}
	m.disk.Before(nil)
}

// verify demands that each block passes its checks and holds a version that it
// may. With the cache kept, that is none before the last acknowledged one.
func (m *model) verify(cacheKept bool) {
	m.Helper()
	r := mustRead(m, m.lun, 0, modelBlocks)
	if result := pi.Verify(m.lun.params(0), r.data, r.tuples); !result.OK() {
		m.Fatalf("a block is bad: %+v, after %+v", result.First, m.disk.Faults())
	}
	for i, allowed := range m.history {
		if cacheKept {
			allowed = since(allowed, m.clock)
		}
		data := r.part(m.lun, i, i+1).data
		if !slices.ContainsFunc(allowed, func(v version) bool { return bytes.Equal(v.data, data) }) {
			m.Fatalf("block %d has lost a write, or is neither old nor new, after %+v", i, m.disk.Faults())
		}
		if !cacheKept {
			m.history[i] = []version{{data: data}}
		}
	}
}

// spoil damages the data or the guard of a protected block in a clean region,
// which becomes the quiet one. The function that it returns demands that the
// block is still bad, and undoes the damage.
func (m *model) spoil() (stillBad func()) {
	m.quiet = -1
	lba := m.IntN(modelBlocks)
	w := mustWrite(m, m.lun, uint64(lba), 1, byte(1+m.IntN(200)))
	m.history[lba] = []version{{data: w.data}}
	m.flush()
	rest()
	m.quiet = lba / regionBlocks
	path, off := simImage, m.lun.offset(uint64(lba))+m.Int64N(int64(m.lun.blockSize))
	if m.IntN(2) == 0 {
		path, off = m.lun.base+tuplesSuffix, tupleOffset(uint64(lba))
	}
	m.disk.Spoil(path, off, 0x10)
	return func() {
		m.Helper()
		if r := mustRead(m, m.lun, uint64(lba), 1); pi.Verify(m.lun.params(uint64(lba)), r.data, r.tuples).OK() {
			m.Fatalf("block %d was spoiled in a clean region, and passes after %+v", lba, m.disk.Faults())
		}
		m.disk.Spoil(path, off, 0x10)
	}
}
