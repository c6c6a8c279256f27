//go:build cgo

package rdmacore

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

var pageSize = os.Getpagesize()

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// span is memory that one registration covers for the life of a connection.
type span struct {
	mem    []byte
	access ibv.Access
	// local says that no peer is told of it, so it keeps its real address. Receives need
	// that: the libraries of mlx5 and hns copy a short message to that address themselves.
	local bool
	once  sync.Once
	mr    *ibv.MR
}

// create gives s memory of its own.
func (s *span) create(size int) (err error) {
	if size == 0 {
		return nil
	}
	s.mem, err = unix.Mmap(-1, 0, roundUp(size, pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("reserve %d KiB for buffers: %w", size/1024, err)
	}
	return nil
}

func (s *span) register(c *conn) (*ibv.MR, error) {
	if s.local {
		return c.context.Register(s.mem, ibv.Address(s.mem), s.access)
	}
	return c.context.Register(s.mem, c.baseOf(s.mem), s.access)
}

// pin registers s, which the connection has an account for.
func (s *span) pin(c *conn) (err error) {
	if len(s.mem) > 0 {
		s.once.Do(func() { s.mr, err = s.register(c) })
	}
	if limit := lockLimit(); errors.Is(err, unix.ENOMEM) && limit != unlimited {
		// Something that the ledger does not know of has pinned memory too.
		return fmt.Errorf("%w: %w", err, lockError(limit+len(s.mem), limit))
	}
	return err
}

// pinned returns the registration of s, or nil. If s has none, the first call
// tries to make one, so a connection pins nothing that it has no use for.
func (s *span) pinned(c *conn) *ibv.MR {
	s.once.Do(func() {
		if c.locked.takeSpare(len(s.mem) + pageSize) {
			s.mr, _ = s.register(c) // the caller has a slower way
		}
	})
	return s.mr
}

func (s *span) unpin() {
	if s.mr != nil {
		_ = s.mr.Close() // it fails only if the kernel has taken the device away, and all with it
		s.mr = nil
	}
}

// destroy undoes create.
func (s *span) destroy() {
	s.unpin()
	if s.mem != nil {
		_ = unix.Munmap(s.mem) // it fails only for memory that Mmap did not return
	}
}

// within reports whether all of part lies in whole.
func within(whole, part []byte) bool {
	off := ibv.Address(part) - ibv.Address(whole)
	return off < uint64(len(whole)) && uint64(len(part)) <= uint64(len(whole))-off
}
