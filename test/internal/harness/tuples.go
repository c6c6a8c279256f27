package harness

import (
	"bytes"
	"os"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/tupleio"
	"github.com/iserctl/iserctl/pi"
)

// Protected is a run of blocks with an application's own tuples. Only Linux 7 carries those.
type Protected struct {
	Data, Tuples []byte

	lba       int64
	blockSize int
}

// NewProtected returns a copy of data for the blocks from lba on, with good tuples that have appTag.
func NewProtected(f Format, lba int64, data []byte, appTag uint16) *Protected {
	p := &Protected{bytes.Clone(data), make([]byte, len(data)/f.BlockSize*pi.TupleLen), lba, f.BlockSize}
	pi.Generate(pi.Params{Type: pi.Type(f.PIType), BlockSize: f.BlockSize, RefTag: uint32(lba), AppTag: appTag}, p.Data, p.Tuples)
	return p
}

// TryWriteProtected writes p to a device.
func (d *Disk) TryWriteProtected(p *Protected) error {
	d.t.Helper()
	return d.transferProtected(tupleio.Device.Write, p)
}

// TryReadProtected reads that many blocks and their stored tuples from a device.
func (d *Disk) TryReadProtected(f Format, lba int64, blocks int) (*Protected, error) {
	d.t.Helper()
	p := &Protected{make([]byte, blocks*f.BlockSize), make([]byte, blocks*pi.TupleLen), lba, f.BlockSize}
	return p, d.transferProtected(tupleio.Device.Read, p)
}

func (d *Disk) transferProtected(op func(tupleio.Device, uint64, int, []byte, []byte) error, p *Protected) (err error) {
	d.t.Helper()
	done := make(chan error, 1)
	go func() {
		done <- op(tupleio.Device{File: d.device.(*os.File)}, uint64(p.lba), p.blockSize, p.Data, p.Tuples)
	}()
	select {
	case err = <-done:
	case <-time.After(Patience):
		d.t.Fatalf("a request for %d bytes at LBA %d has hung for %v", len(p.Data), p.lba, Patience)
	}
	return err
}
