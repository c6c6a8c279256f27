package store

import (
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// mapping is a file that may be in shared memory. A store to it costs no system
// call, and is in the page cache at once, so it outlives the process.
//
// Only a file on tmpfs is mapped. On a disk a page fault can wait for as long as
// the file system is busy or frozen, and unlike a system call it keeps one of the
// scheduler's few processors meanwhile, which stalls every LUN and connection.
type mapping struct {
	file vfs.File
	mem  []byte // nil unless mapped; touch it only inside access
}

// remap maps the first size bytes in place of those so far, which stay if it
// fails. No access may be running.
func (m *mapping) remap(size int64) error {
	mem, err := m.file.Map(size)
	if err != nil {
		return fmt.Errorf("map %s into memory: %w", m.file.Name(), err)
	}
	err = m.unmap()
	m.mem = mem
	return err
}

func (m *mapping) unmap() error {
	mem := m.mem
	if m.mem = nil; mem == nil {
		return nil
	}
	return unix.Munmap(mem)
}

// access runs use, and turns a SIGBUS into an error. That signal is how the
// kernel reports any failure behind a mapping.
func (m *mapping) access(use func(mem []byte)) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = fmt.Errorf("access %s: %w (it was truncated, or its file system is full)", m.file.Name(), unix.EIO)
		default:
			panic(r)
		}
	}()
	use(m.mem)
	return nil
}

func (m *mapping) close() error {
	return errors.Join(m.unmap(), m.file.Close())
}
