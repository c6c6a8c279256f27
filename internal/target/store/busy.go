package store

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// These two let a write to a busy region pass the dirty map without its mutex, and without a
// store to anything that another session writes. A writer announces its regions in its slot
// and then looks whether they are busy. The map ends their being busy and then looks at
// the slots. So either the writer takes the mutex, or the map sees it and keeps the mark.

// busyRegions has regions whose marks are on the disk, are recent, and wait for a sync that has
// yet to begin. One more write would change nothing about them. It may lack any of them.
// All methods but has need the map's mutex.
type busyRegions struct {
	table []atomic.Uint64 // a region plus one, at that region modulo maxMarks
	set   []uint16        // the places that are not 0
}

func (b *busyRegions) has(first, last uint64) bool {
	for region := first; region <= last; region++ {
		if b.table[region%maxMarks].Load() != region+1 {
			return false
		}
	}
	return true
}

func (b *busyRegions) add(region uint64) {
	if i := region % maxMarks; b.table[i].Swap(region+1) == 0 {
		b.set = append(b.set, uint16(i))
	}
}

func (b *busyRegions) clear() {
	for _, i := range b.set {
		b.table[i].Store(0)
	}
	b.set = b.set[:0]
}

// writers has the regions [first, end) of the change in each slot. Without one, end is 0.
type writers [slots]struct {
	_          cpu.CacheLinePad
	first, end atomic.Uint64
}

func (w *writers) begin(slot int, first, last uint64) {
	w[slot].first.Store(first)
	w[slot].end.Store(last + 1)
}

func (w *writers) end(slot int) { w[slot].end.Store(0) }

// regions covers every change that lasts throughout the call. Of others it may make any extent.
func (w *writers) regions() (all []extent) {
	for i := range w {
		if end := w[i].end.Load(); end != 0 {
			all = append(all, extent{w[i].first.Load(), end})
		}
	}
	return all
}
