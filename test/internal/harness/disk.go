package harness

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
)

// A Disk does blocking, uncached I/O. Each call is one request, as far as the kernel allows.
type Disk struct {
	t      testing.TB
	device interface {
		io.ReaderAt
		io.WriterAt
		io.Closer
	}
}

// Open opens the attachment's socket or device until Close, or until the test ends.
func (a *Attachment) Open() *Disk {
	t := a.rig.t
	t.Helper()
	if !a.isSocket() {
		return OpenDevice(t, a.Device)
	}
	client, err := nbdclient.Dial(a.Device)
	check(t, err)
	d := &Disk{t, client}
	t.Cleanup(d.Close)
	return d
}

// OpenDevice opens any block device until Close, or until the test ends.
func OpenDevice(t testing.TB, path string) *Disk {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR|syscall.O_DIRECT, 0)
	check(t, err)
	d := &Disk{t, f}
	t.Cleanup(d.Close)
	return d
}

// Close may be called more than once.
func (d *Disk) Close() { d.device.Close() }

// TryRead reads n bytes.
func (d *Disk) TryRead(off int64, n int) ([]byte, error) {
	d.t.Helper()
	data := make([]byte, n)
	return data, d.transfer(d.device.ReadAt, off, data)
}

// TryWrite writes data.
func (d *Disk) TryWrite(off int64, data []byte) error {
	d.t.Helper()
	return d.transfer(d.device.WriteAt, off, bytes.Clone(data))
}

// transfer goes through page-aligned memory, as O_DIRECT demands, and fails the test on a hang.
func (d *Disk) transfer(op func([]byte, int64) (int, error), off int64, data []byte) error {
	d.t.Helper()
	aligned, err := syscall.Mmap(-1, 0, len(data), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	check(d.t, err)
	done := make(chan error, 1)
	go func() {
		copy(aligned, data)
		_, err := op(aligned, off)
		copy(data, aligned)
		done <- errors.Join(err, syscall.Munmap(aligned))
	}()
	select {
	case err = <-done:
	case <-time.After(Patience):
		d.t.Fatalf("a request for %d bytes at %d has hung for %v", len(data), off, Patience)
	}
	return err
}

// Write writes data, which must succeed.
func (d *Disk) Write(off int64, data []byte) {
	d.t.Helper()
	if err := d.TryWrite(off, data); err != nil {
		d.t.Fatalf("write %d bytes at %d: %v", len(data), off, err)
	}
}

// Expect checks that a read returns these bytes.
func (d *Disk) Expect(off int64, want []byte) {
	d.t.Helper()
	got, err := d.TryRead(off, len(want))
	if err != nil {
		d.t.Fatalf("read %d bytes at %d: %v", len(want), off, err)
	}
	if !bytes.Equal(got, want) {
		d.t.Fatalf("read %d bytes at %d: wrong data", len(want), off)
	}
}

// ExpectError checks that a read of n bytes fails in that way.
func (d *Disk) ExpectError(want syscall.Errno, off int64, n int) {
	d.t.Helper()
	if _, err := d.TryRead(off, n); !errors.Is(err, want) {
		d.t.Fatalf("read %d bytes at %d: error %v, want %v", n, off, err, want)
	}
}

// Random returns n bytes that depend only on the seed.
func Random(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}
