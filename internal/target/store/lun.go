// Package store keeps one LUN of the embedded target in files: the blocks, their
// tuples, the format, and journals of what is being written. docs/files.md has the
// layouts, and the comment of change the steps of a write.
//
// Nothing that is in the files is cached in the process, so another program's
// changes to the blocks or tuples show in the next read.
package store

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// The most that one read or write moves, in bytes.
const (
	MaxTransfer = 1 << 20
	MaxTuples   = MaxTransfer / 512 * pi.TupleLen
)

// ErrWouldBlock is how TryRead and TryWrite decline.
var ErrWouldBlock = errors.New("the I/O would have to wait")

// LUN is an open LUN. Any goroutine may call its methods until Close.
//
// Reads and writes take whole blocks, at most MaxTransfer bytes, and TuplesLen
// bytes of tuples. Tuples are stored and returned as they are, never checked.
type LUN struct {
	fs   vfs.FS
	path string
	site
	format
	blocks   atomic.Uint64 // only grows
	readOnly bool
	protects bool // Options.Protect
	inMemory bool

	image   vfs.File
	meta    vfs.File   // see lockMeta
	tuples  *tupleFile // nil without PI, like dirty and intent
	dirty   *dirtyMap
	intent  *intentFile // also nil until start
	serving servingFile
	told    toldList
	pass    *pass // nil unless it protects

	// What Open found.
	lastRun    lastRun
	lostWrites bool
	repaired   int

	started  atomic.Bool // changes under starting
	starting sync.Mutex

	_         cpu.CacheLinePad
	ranges    rangeLock
	syncs     syncer
	pending   pendingTuples
	unmapping unmapping
}

// Path returns the image's path as Open got it.
func (l *LUN) Path() string { return l.path }

// ID returns the LUN's identifier.
func (l *LUN) ID() ID { return l.id }

// Blocks returns the number of blocks, which is at least 1 and can grow.
func (l *LUN) Blocks() uint64 { return l.blocks.Load() }

// Holds reports whether a range of blocks lies inside the LUN.
func (l *LUN) Holds(lba, blocks uint64) bool {
	total := l.Blocks()
	return lba <= total && blocks <= total-lba
}

// ReadOnly reports whether the LUN must not be written.
func (l *LUN) ReadOnly() bool { return l.readOnly }

// BlockSize returns the data bytes in a block.
func (l *LUN) BlockSize() int { return l.blockSize }

// PIType returns the protection type.
func (l *LUN) PIType() pi.Type { return l.piType }

// InMemory reports whether the files are on tmpfs, where Sync waits for no disk.
func (l *LUN) InMemory() bool { return l.inMemory }

// Repaired returns how many tuples Open changed to fit their blocks.
func (l *LUN) Repaired() int { return l.repaired }

// TuplesLen returns the bytes of tuples that go with size bytes of data.
func (l *LUN) TuplesLen(size int) int {
	if l.piType == pi.None {
		return 0
	}
	return size / l.blockSize * pi.TupleLen
}

// Read fills data and tuples from the blocks at lba.
func (l *LUN) Read(lba uint64, data, tuples []byte) error {
	held, err := l.lock(request{wait: true}, lba, data, tuples)
	if err != nil {
		return err
	}
	defer l.ranges.unlock(held)
	return l.read(lba, data, tuples)
}

// TryRead is Read, or ErrWouldBlock if a disk or a write is in the way. The
// buffers may have changed even then.
func (l *LUN) TryRead(lba uint64, data, tuples []byte) error {
	held, err := l.lock(request{}, lba, data, tuples)
	if err != nil {
		return err
	}
	defer l.ranges.unlock(held)
	if l.inMemory {
		return l.read(lba, data, tuples)
	}
	if !l.image.ReadCached(data, l.offset(lba)) {
		return ErrWouldBlock
	}
	if l.tuples == nil {
		return nil
	}
	if l.pending.any() || !l.tuples.file.ReadCached(tuples, tupleOffset(lba)) {
		return ErrWouldBlock
	}
	return l.tuples.decode(lba, tuples, false)
}

// Write stores data and tuples at lba. They are durable after the next Sync.
func (l *LUN) Write(lba uint64, data, tuples []byte) error {
	return l.write(request{write: true, wait: true}, lba, data, tuples)
}

// TryWrite is Write, or ErrWouldBlock and no change. It works only InMemory:
// on a disk any write may wait for the journal or for writeback, and there it
// only prepares for the Write that follows.
func (l *LUN) TryWrite(lba uint64, data, tuples []byte) error {
	if l.inMemory {
		return l.write(request{write: true}, lba, data, tuples)
	}
	if l.tuples != nil && l.started.Load() && l.Holds(lba, 1) {
		l.dirty.expect(lba)
	}
	return ErrWouldBlock
}

func (l *LUN) offset(lba uint64) int64 { return int64(lba) * int64(l.blockSize) }

// lock checks a transfer and locks its blocks.
func (l *LUN) lock(r request, lba uint64, data, tuples []byte) (grant, error) {
	blocks := uint64(len(data) / l.blockSize)
	if len(data)%l.blockSize != 0 || len(data) > MaxTransfer || len(tuples) != l.TuplesLen(len(data)) ||
		!l.Holds(lba, blocks) {
		return grant{}, fmt.Errorf("%s: cannot move %d bytes and %d bytes of tuples at LBA %d",
			l.path, len(data), len(tuples), lba)
	}
	r.lba, r.end = lba, lba+blocks
	held, ok := l.ranges.lock(r)
	if !ok {
		return grant{}, ErrWouldBlock
	}
	return held, nil
}

func (l *LUN) read(lba uint64, data, tuples []byte) error {
	if _, err := transfer(l.image.Pread, data, l.offset(lba)); err != nil {
		return fmt.Errorf("read LBA %d of %s: %w", lba, l.path, err)
	}
	if l.tuples == nil {
		return nil
	}
	return l.pending.read(l.tuples, lba, tuples)
}

func (l *LUN) write(r request, lba uint64, data, tuples []byte) error {
	if blocks := uint64(len(data) / l.blockSize); l.pass != nil && blocks > 0 && l.Holds(lba, blocks) {
		if err := l.protectAround(extent{lba, lba + blocks}, r.wait); err != nil {
			return err
		}
	}
	held, err := l.lock(r, lba, data, tuples)
	if err != nil {
		return err
	}
	defer l.ranges.unlock(held)
	if len(data) == 0 {
		return nil
	}
	c := change{intentEntry{lba: lba, tuples: tuples}, lba + uint64(len(data)/l.blockSize), held.slot}
	if err := l.begin(c); err != nil {
		return err
	}
	n, err := transfer(l.image.Pwrite, data, l.offset(lba))
	if err != nil {
		err = fmt.Errorf("write LBA %d of %s: %w", lba, l.path, err)
	}
	// If the disk filled up on the way, the blocks that landed need their tuples.
	c.tuples = tuples[:l.TuplesLen(n)]
	return errors.Join(err, l.finish(c))
}
