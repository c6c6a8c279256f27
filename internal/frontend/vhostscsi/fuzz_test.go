package vhostscsi_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// FuzzRequest sends any header with buffers of any size, to a LUN that gives any answer.
// Each gets a response, the seam gets nothing invalid, and only the room for the answer changes.
func FuzzRequest(f *testing.F) {
	for _, c := range []scsi.CDB{
		scsi.RW{Blocks: 1, Protect: 1}.CDB16(), scsi.RW{Blocks: 1, Write: true}.CDB16(), scsi.RW{Blocks: 1}.CDB32(), scsi.Unmap(512),
		scsi.WriteSame{Blocks: 2}.CDB16(), scsi.Inquiry(96), scsi.InquiryVPD(0, 255), scsi.ReadCapacity16(), scsi.ReadCapacity10(),
		scsi.ModeSense6(scsi.ModeAll, 255), scsi.ModeSense10(scsi.ModeCaching, 512), scsi.ReportLUNs(16), scsi.ReadKeys(8), register.CDB, flush.CDB,
	} {
		header := append([]byte{1, 26: 0}, c.Bytes()...)
		f.Add(header, []byte{23, 0, 0, 0, 0x48, 1, 0, 2, 511: 0}, uint16(512), true)
		f.Add(header, []byte{0, 20, 0, 0, 0, 0, 0, 0, 0x08, 2, 4, 4}, uint16(512), false)
	}
	r := start(f, setup{})
	g := r.boot(vhostclient.Config{}, withPI)
	f.Fuzz(func(t *testing.T, header, data []byte, size uint16, out bool) {
		r.answer(func(task *iscsi.Task) error {
			task.Moved = copy(task.Data, data)
			return nil
		})
		r.onSubmit.Store(new(func(_ int, req *block.Request) {
			own := *req
			go func() {
				err := block.Do(r.Disk, own)
				if errors.Is(err, block.ErrInvalid) {
					t.Errorf("the seam refuses the request: %v", err)
				}
				fail(req, err)
			}()
		}))
		c := command{In: int(size), Piece: 700}
		if out {
			c.In, c.Out = 0, append(bytes.Clone(data), make([]byte, size)...)[:size]
		}
		pending := g.Prepare(c)
		copy(pending.Header.Bytes, header)
		sent, fence := bytes.Clone(pending.Header.Bytes), bytes.Clone(pending.Table.Bytes)
		err := pending.Start().Wait()
		if !errors.Is(err, pending.Err()) || errors.Is(err, vhostclient.ResponseError(0xff)) || pending.Written > 108+c.In {
			t.Fatalf("%v, with %d bytes written", err, pending.Written)
		}
		if !bytes.Equal(sent, pending.Header.Bytes) || !bytes.Equal(fence, pending.Table.Bytes) || out && !bytes.Equal(c.Out, pending.Data.Bytes) {
			t.Fatal("memory has changed that is not for the answer")
		}
	})
}
