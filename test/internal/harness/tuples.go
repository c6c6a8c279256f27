package harness

import (
	byteorder "encoding/binary"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/host/uring"
	"github.com/iserctl/iserctl/pi"
)

// Protected is a run of blocks with an application's own tuples, for io_uring's PI
// attribute. That takes Linux 7 and a device with integrity; older kernels ignore it.
type Protected struct {
	// Data and Tuples may be changed, but not replaced.
	Data, Tuples []byte

	lba       int64
	blockSize int
	attribute uring.Buffer
}

// NewProtected returns a copy of data for the blocks from lba on, with good tuples that have appTag.
func NewProtected(t testing.TB, f Format, lba int64, data []byte, appTag uint16) *Protected {
	t.Helper()
	const attributeLen = 32
	tuplesLen := len(data) / f.BlockSize * pi.TupleLen
	memory, err := uring.NewBuffer(len(data) + tuplesLen + attributeLen)
	check(t, err)
	t.Cleanup(func() { check(t, memory.Free()) })
	p := &Protected{memory[:len(data)], memory[len(data):][:tuplesLen], lba, f.BlockSize, memory[len(data)+tuplesLen:]}
	copy(p.Data, data)
	pi.Generate(pi.Params{Type: pi.Type(f.PIType), BlockSize: f.BlockSize, RefTag: uint32(lba), AppTag: appTag}, p.Data, p.Tuples)

	// This is struct io_uring_attr_pi. Its checks do not reach a ublk server.
	byteorder.NativeEndian.PutUint32(p.attribute[4:], uint32(tuplesLen))
	byteorder.NativeEndian.PutUint64(p.attribute[8:], uring.Buffer(p.Tuples).Address())
	byteorder.NativeEndian.PutUint64(p.attribute[16:], uint64(lba))
	return p
}

// TryWriteProtected writes p to a device.
func (d *Disk) TryWriteProtected(p *Protected) error {
	d.t.Helper()
	return d.transferProtected(uring.OpWrite, p)
}

// TryReadProtected reads that many blocks and their stored tuples from a device.
func (d *Disk) TryReadProtected(f Format, lba int64, blocks int) (*Protected, error) {
	d.t.Helper()
	p := NewProtected(d.t, f, lba, make([]byte, blocks*f.BlockSize), 0)
	clear(p.Tuples)
	return p, d.transferProtected(uring.OpRead, p)
}

func (d *Disk) transferProtected(op uring.Op, p *Protected) (err error) {
	d.t.Helper()
	const attributePI = 1
	e := uring.Entry{
		Op: op, FD: int32(d.device.(*os.File).Fd()), Off: uint64(p.lba) * uint64(p.blockSize),
		Address: uring.Buffer(p.Data).Address(), Len: uint32(len(p.Data)),
	}
	byteorder.NativeEndian.PutUint64(e.Tail[0:], p.attribute.Address())
	byteorder.NativeEndian.PutUint64(e.Tail[8:], attributePI)
	done := make(chan error, 1)
	go func() { done <- runEntry(&e) }()
	select {
	case err = <-done:
	case <-time.After(Patience):
		d.t.Fatalf("a request for %d bytes at LBA %d has hung for %v", len(p.Data), p.lba, Patience)
	}
	return err
}

func runEntry(e *uring.Entry) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ring, err := uring.New(1)
	if err != nil {
		return err
	}
	defer ring.Close()
	n, err := ring.Do(e)
	if err == nil && n != int(e.Len) {
		return io.ErrUnexpectedEOF
	}
	return err
}
