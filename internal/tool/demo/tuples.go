package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/testkit/tupleio"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/pi"
)

const ownLBA, ownTag = 7, 0x1234

// tupleDisk is the attached LUN for an application that brings its own tuples.
type tupleDisk interface {
	Write(lba uint64, blockSize int, data, tuples []byte) error
	Read(lba uint64, blockSize int, data, tuples []byte) error
}

// openForTuples keeps the disk if it can carry them. Any machine can serve a virtual machine's.
func (d *demo) openForTuples(ctx context.Context) (tupleDisk, error) {
	if device, ok := d.disk.(directDevice); ok && d.status.PIFrom == record.FromApplication {
		return tupleio.Device{File: device.file}, nil
	}
	d.say("NBD carries no tuples, so up to here iserctl made them. The demo now acts as a virtual machine.")
	if err := errors.Join(d.closeDisk(), d.logout()); err != nil {
		return nil, err
	}
	if err := d.attach(ctx, "--vhost-scsi", vhostFile); err != nil {
		return nil, err
	}
	guest, err := vhostclient.Dial(vhostFile)
	if err == nil {
		d.undo = append(d.undo, func() error { guest.Close(); return nil })
	}
	return guest, err
}

func (d *demo) carryTuple(ctx context.Context) error {
	disk, err := d.openForTuples(ctx)
	if err != nil {
		return err
	}
	size := d.status.BlockSize
	data, tuple := d.data[ownLBA*size:][:size], make([]byte, pi.TupleLen)
	pi.Generate(pi.Params{Type: pi.Type1, BlockSize: size, RefTag: ownLBA, AppTag: ownTag}, data, tuple)
	if err := disk.Write(ownLBA, size, data, tuple); err != nil {
		return err
	}
	d.say("Wrote LBA %d with the demo's own tuple, % x. Its application tag is %#04x.", ownLBA, tuple, ownTag)

	damaged := bytes.Clone(data)
	damaged[badByte] ^= 1
	refusal := disk.Write(ownLBA, size, damaged, tuple)
	if refusal == nil {
		return errors.New("a block was written that does not fit its tuple")
	}
	line, err := awaitLine(ctx, d.status.Log, fmt.Sprint("lba=", ownLBA), "op=write", "where=application-to-iserctl")
	if err != nil {
		return errors.Join(refusal, err)
	}
	d.say("The same write with one bit flipped on its way to iserctl is refused: %v.\n%s", refusal, line)
	return d.expectTuple(disk, data, tuple)
}

// expectTuple checks the block on the medium, and as a reader gets it.
func (d *demo) expectTuple(disk tupleDisk, data, tuple []byte) error {
	stored, err := os.ReadFile(tupleFile)
	if err != nil {
		return err
	}
	gotData, gotTuple := make([]byte, len(data)), make([]byte, len(tuple))
	if err := disk.Read(ownLBA, len(data), gotData, gotTuple); err != nil {
		return err
	}
	if !bytes.HasPrefix(stored[min(ownLBA*pi.TupleLen, len(stored)):], tuple) || !bytes.Equal(gotTuple, tuple) || !bytes.Equal(gotData, data) {
		return fmt.Errorf("LBA %d or its tuple has changed", ownLBA)
	}
	d.say("%s holds that very tuple, and a read returns it with the undamaged block.", tupleFile)
	return nil
}
