package simdisk

import (
	"cmp"
	"maps"
	"slices"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

const (
	pageSize = 4096
	// maxVersions bounds what is kept of a page that is written and never synced.
	maxVersions = 4
)

// content is one version of a page, and never changes once it is in use. Nil is a hole.
type content [pageSize]byte

var hole content

func (c *content) clone() *content {
	if c == nil {
		return new(content)
	}
	return new(*c)
}

type page struct {
	cached, stored *content
	unsynced       []*content // oldest first; the last is cached
	written        int        // Disk.writes at the last change
}

type inode struct {
	pages    map[int64]*page
	dirty    map[int64]*page
	sizes    []int64 // the durable one first, the current one last
	borrowed int     // pages that copy-on-write holds twice until the next sync
	lockedBy *file
	attrs    map[string][]byte
	device   *vfs.Device // nil for a regular file
}

func newInode() *inode {
	return &inode{pages: map[int64]*page{}, dirty: map[int64]*page{}, sizes: []int64{0}, attrs: map[string][]byte{}}
}

func (n *inode) size() int64 { return n.sizes[len(n.sizes)-1] }

func (n *inode) page(i int64) *page {
	if n.pages[i] == nil {
		n.pages[i] = new(page)
	}
	return n.pages[i]
}

func (n *inode) cached(i int64) *content {
	if p := n.pages[i]; p != nil {
		return p.cached
	}
	return nil
}

// resize sets the size after a power loss, which drops what lies beyond it.
func (n *inode) resize(size int64) {
	n.sizes = []int64{size}
	maps.DeleteFunc(n.pages, func(i int64, _ *page) bool { return i*pageSize >= size })
	if p := n.pages[size/pageSize]; p != nil && p.stored != nil {
		p.stored = p.stored.clone()
		clear(p.stored[size%pageSize:])
	}
}

func (n *inode) sync() {
	for _, p := range n.dirty {
		p.stored, p.unsynced = p.cached, nil
	}
	clear(n.dirty)
	n.sizes, n.borrowed = []int64{n.size()}, 0
}

func (n *inode) evict() {
	for _, p := range n.pages {
		if p.unsynced == nil {
			p.cached = p.stored
		}
	}
}

// set gives a page of the cache a new version.
func (d *Disk) set(n *inode, i int64, c *content) {
	p := n.page(i)
	if len(p.unsynced) == maxVersions {
		drop := d.rand.IntN(maxVersions)
		p.unsynced = slices.Delete(p.unsynced, drop, drop+1)
	}
	d.writes++
	p.cached, p.unsynced, p.written = c, append(p.unsynced, c), d.writes
	n.dirty[i] = p
}

// zero clears a range, and frees the pages that lie inside it. The rest is a write.
func (d *Disk) zero(n *inode, off, end int64) error {
	for i := off / pageSize; i*pageSize < min(end, n.size()); i++ {
		from, to := max(off-i*pageSize, 0), min(end-i*pageSize, pageSize)
		switch c := n.cached(i); {
		case c == nil:
		case to-from == pageSize:
			d.set(n, i, nil)
			d.free++
		case !d.take(n, i):
			return d.noSpace()
		default:
			c = c.clone()
			clear(c[from:to])
			d.set(n, i, c)
		}
	}
	return nil
}

// writeSome is a writeback that is cut short. It leaves every page clean.
func (d *Disk) writeSome(files ...*inode) {
	var pages []*page
	for _, n := range files {
		share := []float64{0, 1, d.rand.Float64(), d.rand.Float64()}[d.rand.IntN(4)]
		for _, i := range slices.Sorted(maps.Keys(n.dirty)) {
			p := n.dirty[i]
			switch {
			case share == 1:
				p.stored = p.cached
			case d.rand.Float64() < share:
				d.writePage(p)
			}
			p.unsynced = nil
			pages = append(pages, p)
		}
		clear(n.dirty)
	}
	slices.SortFunc(pages, func(a, b *page) int { return cmp.Compare(a.written, b.written) })
	gap := false
	for _, p := range pages {
		if p.stored != p.cached {
			d.faults.Dropped++
			gap = true
		} else if gap {
			d.faults.Reordered++
		}
	}
}

// writePage stores one of the versions of p, or some of its sectors.
func (d *Disk) writePage(p *page) {
	version := p.unsynced[d.rand.IntN(len(p.unsynced))]
	if version == nil || d.rand.IntN(3) > 0 {
		p.stored = version
		return
	}
	old, mixed := p.stored.clone(), p.stored.clone()
	for off := 0; off < pageSize; off += d.sectorSize {
		if d.rand.IntN(2) == 0 {
			copy(mixed[off:], version[off:off+d.sectorSize])
		}
	}
	switch *mixed {
	case *version:
		p.stored = version
	case *old:
	default:
		p.stored = mixed
		d.faults.Torn++
	}
}

// take finds room for a write to a page.
func (d *Disk) take(n *inode, i int64) bool {
	fresh := n.cached(i) == nil
	switch {
	case !d.full, !fresh && !d.copyOnWrite:
	case d.free == 0: // btrfs asks for room even if the page is dirty already
		return false
	case fresh:
		d.free--
	case n.dirty[i] == nil:
		d.free--
		n.borrowed++
	}
	return true
}
