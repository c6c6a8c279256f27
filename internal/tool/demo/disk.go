package demo

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
)

// disk is the attached LUN, with no cache in between.
type disk interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

func (d *demo) openDisk() (disk, error) {
	if !d.status.Frontend.IsDevice() {
		return nbdclient.Dial(socketFile)
	}
	f, err := os.OpenFile(d.status.Device, os.O_RDWR|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	aligned, err := unix.Mmap(-1, 0, dataSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return directDevice{f, aligned}, nil
}

func (d *demo) closeDisk() (err error) {
	if d.disk != nil {
		d.disk, err = nil, d.disk.Close()
	}
	return err
}

// directDevice copies through page-aligned memory, as O_DIRECT demands.
type directDevice struct {
	file    *os.File
	aligned []byte
}

func (d directDevice) ReadAt(p []byte, off int64) (int, error) {
	n, err := d.file.ReadAt(d.aligned[:len(p)], off)
	return copy(p, d.aligned[:n]), err
}

func (d directDevice) WriteAt(p []byte, off int64) (int, error) {
	return d.file.WriteAt(d.aligned[:copy(d.aligned, p)], off)
}

func (d directDevice) Close() error { return errors.Join(d.file.Close(), unix.Munmap(d.aligned)) }
