package vhost

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/host/sigbus"
)

// The payload of SET_MEM_TABLE.
const (
	tableHeaderLen = 8
	regionLen      = 32
	maxRegions     = 8
)

// maxMapping leaves most of the address space to the process, whatever the table says.
const maxMapping = 4 << 40

// memory is the guest's, as this process has mapped it.
type memory struct {
	regions  []region
	announce func([]byte) (withdraw func()) // may be nil
}

type region struct {
	guest, frontEnd uint64 // the address of its first byte in each
	mapping
}

// mapping is a part of a file that the front end has sent.
type mapping struct {
	bytes    []byte
	pages    []byte // the whole pages around them
	inode    uint64
	sealed   bool
	pageSize int
	// onlyMemory says that a page which faults has no data. One of a file on a disk may.
	onlyMemory bool
	uncover    func() // nil unless package sigbus covers it
	withdraw   func() // nil unless the bytes were announced
}

func mapFile(fd int, offset, size uint64) (mapping, error) {
	var fs unix.Statfs_t
	var st unix.Stat_t
	seals, notMemfd := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0) // before the size, which it vouches for
	if err := errors.Join(unix.Fstatfs(fd, &fs), unix.Fstat(fd, &st)); err != nil {
		return mapping{}, err
	}
	switch length := uint64(st.Size); {
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		return mapping{}, errors.New("its descriptor is not a regular file")
	case size == 0 || size > maxMapping || offset > length || size > length-offset:
		return mapping{}, fmt.Errorf("%d bytes at offset %d cannot be mapped from a file of %d", size, offset, length)
	}
	page := uint64(os.Getpagesize())
	if uint32(fs.Type) == unix.HUGETLBFS_MAGIC {
		page = uint64(fs.Bsize)
	}
	skip := offset % page
	pages, err := unix.Mmap(fd, int64(offset-skip), int((skip+size+page-1)/page*page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return mapping{}, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(pages, unix.MADV_DONTDUMP) // a core file works with them too
	// Huge pages can fault even when sealed: a hole may be punched, and the pool be empty.
	sealed := notMemfd == nil && seals&unix.F_SEAL_SHRINK != 0 && fs.Type == unix.TMPFS_MAGIC
	return mapping{
		bytes: pages[skip : skip+size : skip+size], pages: pages, inode: st.Ino, sealed: sealed, pageSize: int(page),
		onlyMemory: uint32(fs.Type) == unix.HUGETLBFS_MAGIC || isMemfd(fd),
	}, nil
}

// isMemfd tells one from a file of a mounted tmpfs, which can be full. That would fault
// in so many places that package sigbus gives up good pages too.
func isMemfd(fd int) bool {
	name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	return strings.HasPrefix(name, "/memfd:")
}

func (m *mapping) unmap() {
	if m.uncover != nil {
		m.uncover()
	}
	if m.withdraw != nil {
		m.withdraw()
	}
	if m.pages != nil {
		_ = unix.Munmap(m.pages) // it fails only for what is not mapped
	}
	*m = mapping{}
}

func (m *memory) unmap() {
	for i := range m.regions {
		m.regions[i].unmap()
	}
	m.regions = nil
}

// add maps the region that b describes.
func (m *memory) add(b []byte, fd int, faults *atomic.Uint32) error {
	guest, size, frontEnd, offset := le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])
	if max(guest, frontEnd) > math.MaxUint64-size {
		return errors.New("it ends behind the last address")
	}
	total := min(size, maxMapping)
	for _, r := range m.regions {
		total += uint64(len(r.bytes))
	}
	if total > maxRegions*maxMapping {
		return fmt.Errorf("the memory would have more than %d bytes", uint64(maxRegions*maxMapping))
	}
	mapped, err := mapFile(fd, offset, size)
	if err != nil {
		return err
	}
	if mapped.sealed && m.announce != nil {
		mapped.withdraw = m.announce(mapped.bytes)
	}
	if mapped.onlyMemory && !mapped.sealed {
		mapped.uncover = sigbus.Cover(mapped.pages, mapped.pageSize, faults)
	}
	m.regions = append(m.regions, region{guest, frontEnd, mapped})
	return nil
}

func (m *memory) remove(i int) {
	m.regions[i].unmap()
	m.regions = slices.Delete(m.regions, i, i+1)
}

// isSealed reports whether no part of it can fault.
func (m *memory) isSealed() bool {
	return !slices.ContainsFunc(m.regions, func(r region) bool { return !r.sealed })
}

func (m *memory) isCovered() bool {
	return !slices.ContainsFunc(m.regions, func(r region) bool { return !r.sealed && r.uncover == nil })
}

// setMemTable waits for the pending chains, which point into the old table.
func (c *conn) setMemTable(m, _ *message) error {
	n := len(m.fds)
	if n == 0 || len(m.payload) < tableHeaderLen+n*regionLen || le.Uint32(m.payload) != uint32(n) {
		return fmt.Errorf("a table of %d bytes does not fit its %d descriptors", len(m.payload), n)
	}
	return c.paused(func() error {
		c.memory.unmap()
		for i, fd := range m.fds {
			if err := c.memory.add(m.payload[tableHeaderLen+i*regionLen:], fd, &c.faults); err != nil {
				return fmt.Errorf("region %d: %w", i, err)
			}
		}
		if c.memory.isPrivateTo(c.socket) {
			return errNotShared
		}
		return nil
	})
}

// at returns up to n bytes from a guest's address to the end of their region, or nil.
func (m *memory) at(addr, n uint64) []byte {
	for i := range m.regions {
		r := &m.regions[i]
		if off := addr - r.guest; off < uint64(len(r.bytes)) {
			return r.bytes[off:][:min(n, uint64(len(r.bytes))-off)]
		}
	}
	return nil
}

// ring returns all n bytes at an address of the front end, or nil.
func (m *memory) ring(addr uint64, n int, align uintptr) []byte {
	for _, r := range m.regions {
		if off := addr - r.frontEnd; off < uint64(len(r.bytes)) && len(r.bytes[off:]) >= n && isAligned(r.bytes[off:], align) {
			return r.bytes[off:][:n]
		}
	}
	return nil
}
