package store

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// mapping is a file in shared memory. A store to it costs no system call, and is
// in the page cache at once, so it outlives the process.
type mapping struct {
	file *os.File
	fd   int
	mem  []byte // touch it only inside access
}

// mapFile takes f over, and closes it on failure.
func mapFile(f *os.File, size int64) (mapping, error) {
	m := mapping{file: f, fd: int(f.Fd())}
	if err := m.remap(size); err != nil {
		f.Close()
		return mapping{}, err
	}
	return m, nil
}

// remap maps the first size bytes in place of those so far, which stay if it
// fails. No access may be running.
func (m *mapping) remap(size int64) error {
	mem, err := unix.Mmap(m.fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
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
			err = fmt.Errorf("access %s: %w (it was truncated, or its disk is full or failing)", m.file.Name(), unix.EIO)
		default:
			panic(r)
		}
	}()
	use(m.mem)
	return nil
}

func (m *mapping) close() error {
	m.fd = -1
	return errors.Join(m.unmap(), m.file.Close())
}
