// Package simdisk is for tests: a machine with one file system in memory, which
// loses power, fills up, fails and freezes. A LUN goes on it like this:
//
//	disk := simdisk.New(seed, 512)
//	lun, err := store.Open("disk.img", store.Options{FS: disk.Process(), Size: 16 << 20})
//	...
//	disk.PowerLoss() // or Kill
//	lun.Close()      // it fails, and reaches no file
//	lun, err = store.Open("disk.img", store.Options{FS: disk.Process()})
//
// The calls of a dead process fail with [ErrDead]. A real one would say nothing
// more, so cut a target's connections before the fault, or it answers its
// commands with MEDIUM ERROR.
//
// The model is Linux's buffered I/O. A write changes pages of 4 KiB in the cache.
// Until its file is synced, the disk may hold any version that a page has had since
// the last sync, whatever it holds of other pages and files, and only a sector is
// written in one piece. Changes of names reach the disk in order, and for certain
// only with SyncDir. The same seed and the same calls give the same faults.
package simdisk

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// ErrDead is what a process gets after a Kill or a PowerLoss.
var ErrDead = errors.New("the simulated process is dead")

// Faults counts what a Disk has done to its users.
type Faults struct {
	PowerLosses, Kills int
	// Of the unsynced pages at a power loss or a failed sync, some did not reach
	// the disk as last written, some did in part, and some did although an earlier
	// write did not.
	Dropped, Torn, Reordered int
	// These count calls that failed.
	NoSpace, WriteErrors, SyncErrors int
}

// Disk is the machine. Any goroutine may call its methods.
type Disk struct {
	sectorSize int

	mu     sync.Mutex
	thawed sync.Cond
	rand   *rand.Rand
	faults Faults
	hook   func(call, path string) error

	boot, life int                 // life counts the deaths of processes
	names      []map[string]*inode // the durable ones first, the current ones last
	writes     int                 // orders the changes of pages

	full, copyOnWrite bool
	free              int // pages, while full
	failRate          float64
	frozen            bool
}

// New returns an empty, healthy disk. sectorSize is 512 or 4096; a block that is
// larger can be torn.
func New(seed uint64, sectorSize int) *Disk {
	d := &Disk{sectorSize: sectorSize, rand: rand.New(rand.NewPCG(seed, 0)), names: []map[string]*inode{{}}}
	d.thawed.L = &d.mu
	return d
}

func (d *Disk) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

func (d *Disk) current() map[string]*inode { return d.names[len(d.names)-1] }

// Faults returns the counts so far.
func (d *Disk) Faults() (f Faults) {
	d.locked(func() { f = d.faults })
	return f
}

// Kill ends every process. The page cache and the boot id stay.
func (d *Disk) Kill() {
	d.locked(func() {
		d.faults.Kills++
		d.life++
		d.thawed.Broadcast()
	})
}

// PowerLoss ends every process, and starts a new boot with what had reached the
// disk. Of each file's unsynced pages that is none, all or some. A disk that is
// full or failing stays so.
func (d *Disk) PowerLoss() { d.loseCache(1) }

// Snapshot is a PowerLoss that keeps the boot id, as when a copy of the disk is mounted in its place.
func (d *Disk) Snapshot() { d.loseCache(0) }

func (d *Disk) loseCache(boots int) {
	d.locked(func() {
		d.faults.PowerLosses++
		d.life++
		d.boot += boots
		d.frozen = false
		d.thawed.Broadcast()
		names := d.names[d.rand.IntN(len(d.names))]
		d.names = []map[string]*inode{names}
		var files []*inode
		for _, name := range slices.Sorted(maps.Keys(names)) {
			files = append(files, names[name])
		}
		d.writeSome(files...)
		for _, n := range files {
			n.resize(n.sizes[d.rand.IntN(len(n.sizes))])
			n.sync()
			n.evict()
		}
	})
}

// Fill leaves room for so many more bytes, and then writes stop short and fail
// with ENOSPC. Holes and removals give room back. With copyOnWrite, as on btrfs,
// an overwrite needs room too, which the next sync of its file gives back.
func (d *Disk) Fill(room int64, copyOnWrite bool) {
	d.locked(func() { d.full, d.free, d.copyOnWrite = true, int(room/pageSize), copyOnWrite })
}

// Fail makes that share of the writes and syncs fail with EIO. As on ext4, a sync
// that fails leaves some pages unwritten and calls them clean, so reads show them
// until they are evicted and the next sync succeeds without them.
func (d *Disk) Fail(rate float64) { d.locked(func() { d.failRate = rate }) }

// Freeze makes every call that changes something wait, as fsfreeze does.
func (d *Disk) Freeze() { d.locked(func() { d.frozen = true }) }

// Heal ends Fill, Fail and Freeze.
func (d *Disk) Heal() {
	d.locked(func() {
		d.full, d.failRate, d.frozen = false, 0, false
		d.thawed.Broadcast()
	})
}

// Before runs hook before each call that changes something: "create", "remove",
// "rename", "syncdir", "write", "allocate", "punch", "truncate", "attribute" and "sync". It may
// cause a fault, and its error becomes that of the call. Nil removes it.
func (d *Disk) Before(hook func(call, path string) error) { d.locked(func() { d.hook = hook }) }

// Spoil flips the bits of mask in one byte of a file, on the disk and in the cache.
func (d *Disk) Spoil(path string, off int64, mask byte) {
	d.locked(func() {
		p := d.current()[path].page(off / pageSize)
		flip := func(c *content) *content {
			c = c.clone()
			c[off%pageSize] ^= mask
			return c
		}
		p.cached, p.stored = flip(p.cached), flip(p.stored)
		for i := range p.unsynced {
			p.unsynced[i] = flip(p.unsynced[i])
		}
	})
}
