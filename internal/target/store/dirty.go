package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

const (
	// maxRegionSize is the most that one mark covers, in bytes, and the usual.
	maxRegionSize = 64 << 20
	// maxMarks bounds the map, and the work after a power loss, whatever the LUN's size.
	maxMarks = 8192
	// sweepInterval is how long a flushed region rests before it is cleared, give
	// or take as much again. A busy one would only have to be marked anew.
	sweepInterval = time.Second
)

// The layout of an entry of the dirty map. Numbers are big-endian.
const (
	entryLBA    = 0
	entryBlocks = 8
	entrySum    = 12 // the CRC-32 of the bytes before it
	entryLen    = 16
	dirtyLen    = maxMarks * entryLen
)

// extent is the blocks [lba, end).
type extent struct{ lba, end uint64 }

func (e extent) overlaps(o extent) bool { return e.lba < o.end && o.lba < e.end }

func (e extent) encode(entry []byte) {
	binary.BigEndian.PutUint64(entry[entryLBA:], e.lba)
	binary.BigEndian.PutUint32(entry[entryBlocks:], uint32(e.end-e.lba))
	binary.BigEndian.PutUint32(entry[entrySum:], crc32.ChecksumIEEE(entry[:entrySum]))
}

// parseDirty returns the marked parts of a LUN of that many blocks. A damaged
// entry marks nothing, which can leave a block bad, but never wrong.
func parseDirty(b []byte, blocks uint64, blockSize int) []extent {
	var marked []extent
	for ; len(b) >= entryLen; b = b[entryLen:] {
		lba, n := binary.BigEndian.Uint64(b[entryLBA:]), uint64(binary.BigEndian.Uint32(b[entryBlocks:]))
		whole := binary.BigEndian.Uint32(b[entrySum:]) == crc32.ChecksumIEEE(b[:entrySum])
		if whole && lba < blocks && n > 0 && n <= uint64(maxRegionSize/blockSize) {
			marked = append(marked, extent{lba, min(lba+n, blocks)})
		}
	}
	slices.SortFunc(marked, func(a, b extent) int { return cmp.Compare(a.lba, b.lba) })
	return slices.Compact(marked)
}

// usedLen returns the length of b without the sectors of zeros at its end.
func usedLen(b []byte) int {
	const sector = 512
	n := len(b)
	for n >= sector && bytes.Equal(b[n-sector:n], allZeros[:sector]) {
		n -= sector
	}
	return n
}

// mark is the state of one entry.
type mark struct {
	region uint64
	used   bool
	recent bool   // written since the last sweep
	change uint64 // the change of the map that set it
	sync   uint64 // the first sync that covers its writes
}

// dirtyMap is the durable list of the regions in which a power loss could part a
// block from its tuple. A region is marked on the disk before its first write, and
// is cleared after a sync has covered its last.
type dirtyMap struct {
	regionBlocks uint64
	inherited    int // bytes of the file that reset has to clear
	busy         busyRegions
	writers      writers
	_            cpu.CacheLinePad

	mu              sync.Mutex     // never held across file I/O
	marks           []mark         // by entry
	entries         map[uint64]int // by region
	free            []int
	from, to        int    // the entries that the file may lack
	changes, stored uint64 // of the map
	begun, synced   uint64 // syncs of the LUN
	sweeper         *time.Timer
	armed, closed   bool

	storing sync.Mutex // taken before mu
	file    vfs.File   // nil until reset
	staging []byte
}

func newDirtyMap(regionBlocks int) *dirtyMap {
	return &dirtyMap{
		regionBlocks: uint64(regionBlocks), entries: map[uint64]int{}, from: maxMarks,
		busy: busyRegions{table: make([]atomic.Uint64, maxMarks)},
	}
}

// load returns what the file held when the last process ended.
func (m *dirtyMap) load(fsys vfs.FS, path string) ([]byte, error) {
	b, err := readHead(fsys, path, dirtyLen)
	m.inherited = usedLen(b)
	return b[:m.inherited], err
}

// reset durably empties the file, after load and before the first mark.
func (m *dirtyMap) reset(fsys vfs.FS, path string) (err error) {
	if m.file == nil {
		if m.file, err = openFixed(fsys, path, allZeros[:dirtyLen]); err != nil {
			return err
		}
	}
	if err := writeAt(m.file, allZeros[:m.inherited], 0); err != nil {
		return err
	}
	return fileError("sync", m.file, m.file.Sync())
}

var errMapFull = errors.New("the dirty map is full")

// enter returns once the regions of e are marked on the disk. Unless it fails, they
// stay so until after leave. The caller holds slot.
func (m *dirtyMap) enter(slot int, e extent) error {
	first, last := e.lba/m.regionBlocks, (e.end-1)/m.regionBlocks
	if m.writers.begin(slot, first, last); m.busy.has(first, last) {
		return nil
	}
	m.mu.Lock()
	missing := 0
	for region := first; region <= last && len(m.entries)+int(last-first) >= maxMarks; region++ {
		if _, ok := m.entries[region]; !ok {
			missing++
		}
	}
	if len(m.entries)+missing > maxMarks {
		m.mu.Unlock()
		m.writers.end(slot)
		return errMapFull
	}
	var change uint64
	for region := first; region <= last; region++ {
		change = max(change, m.markOf(region).change)
	}
	stored := m.stored
	m.mu.Unlock()
	if change <= stored {
		return nil
	}
	err := m.store(change)
	if err != nil {
		m.leave(slot, e)
	}
	return err
}

// expect lets the mark for a write that is still queued share the next sync of the
// map. It does not block.
func (m *dirtyMap) expect(lba uint64) {
	region := lba / m.regionBlocks
	if m.busy.has(region, region) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.entries) < maxMarks {
		m.markOf(region).recent = true
	}
}

func (m *dirtyMap) markOf(region uint64) *mark {
	i, ok := m.entries[region]
	if !ok {
		if n := len(m.free); n > 0 {
			i, m.free = m.free[n-1], m.free[:n-1]
		} else {
			i, m.marks = len(m.marks), append(m.marks, mark{})
		}
		m.touch(i)
		m.entries[region], m.marks[i] = i, mark{region: region, used: true, change: m.changes}
	}
	return &m.marks[i]
}

func (m *dirtyMap) touch(entry int) {
	m.changes++
	m.from, m.to = min(m.from, entry), max(m.to, entry+1)
}

// leave follows the last store to the blocks of e and to their tuples.
func (m *dirtyMap) leave(slot int, e extent) {
	defer m.writers.end(slot)
	first, last := e.lba/m.regionBlocks, (e.end-1)/m.regionBlocks
	if m.busy.has(first, last) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for region := first; region <= last; region++ {
		k := &m.marks[m.entries[region]]
		if k.recent, k.sync = true, m.begun+1; k.change <= m.stored {
			m.busy.add(region)
		}
	}
}

// store makes the map durable up to a change. Those who wait meanwhile share the
// next sync. A failure is not for good, since the next try writes the entries again.
func (m *dirtyMap) store(change uint64) error {
	m.storing.Lock()
	defer m.storing.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if change <= m.stored {
		return nil
	}
	from, to, changes := m.from, m.to, m.changes
	m.from, m.to = maxMarks, 0
	m.staging = slices.Grow(m.staging[:0], (to-from)*entryLen)[:(to-from)*entryLen]
	clear(m.staging)
	for i, k := range m.marks[from:to] {
		if k.used {
			extent{k.region * m.regionBlocks, (k.region + 1) * m.regionBlocks}.encode(m.staging[i*entryLen:])
		}
	}

	m.mu.Unlock()
	err := writeAt(m.file, m.staging, int64(from*entryLen))
	if err == nil {
		err = fileError("sync", m.file, m.file.Sync())
	}
	m.mu.Lock()
	if err != nil {
		m.from, m.to = min(m.from, from), max(m.to, to)
		return err
	}
	m.stored = changes
	return nil
}

// beginSync and endSync surround a sync of the blocks and the tuples. One that
// fails has no endSync.
func (m *dirtyMap) beginSync() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.begun++
	m.busy.clear()
}

func (m *dirtyMap) endSync() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.synced = m.begun; len(m.entries) > 0 {
		m.arm()
	}
}

func (m *dirtyMap) arm() {
	switch {
	case m.armed, m.closed:
	case m.sweeper == nil:
		m.sweeper = time.AfterFunc(sweepInterval, m.sweep)
	default:
		m.sweeper.Reset(sweepInterval)
	}
	m.armed = true
}

// sweep runs every sweepInterval for as long as there is a region to clear.
func (m *dirtyMap) sweep() {
	m.mu.Lock()
	m.armed = false
	m.mu.Unlock()
	if left, err := m.clearSynced(true); left || err != nil {
		m.mu.Lock()
		m.arm()
		m.mu.Unlock()
	}
}

// clearSynced clears the regions whose writes are all durable, and reports
// whether it has spared one for being recent.
func (m *dirtyMap) clearSynced(spareRecent bool) (spared bool, err error) {
	m.mu.Lock()
	m.busy.clear()
	written := m.writers.regions()
	for i := len(m.marks) - 1; i >= 0; i-- { // so that new marks lie close together
		switch k := &m.marks[i]; {
		case !k.used, k.sync > m.synced, slices.ContainsFunc(written, extent{k.region, k.region + 1}.overlaps):
		case k.recent && spareRecent:
			spared = true
		default:
			delete(m.entries, k.region)
			k.used, m.free = false, append(m.free, i)
			m.touch(i)
		}
		m.marks[i].recent = false
	}
	change := m.changes
	m.mu.Unlock()
	return spared, m.store(change)
}

func (m *dirtyMap) close() error {
	m.storing.Lock()
	defer m.storing.Unlock()
	m.mu.Lock()
	m.closed, m.stored = true, math.MaxUint64 // a sweep that has begun stores nothing
	if m.sweeper != nil {
		m.sweeper.Stop()
	}
	m.mu.Unlock()
	if m.file == nil {
		return nil
	}
	return m.file.Close()
}
