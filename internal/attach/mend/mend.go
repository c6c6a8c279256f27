// Package mend is the step of a repair that writes. It runs in the process that
// has the LUN: the attachment's, or the repair's own if there is none.
package mend

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// MaxBytes is the most data in a Patch, which then fits a message on the control socket.
const MaxBytes = 128 << 10

// Patch asks to replace the data of neighbouring blocks. One without blocks asks whether that could be done.
type Patch struct {
	Identity string `json:"identity"`
	Serial   string `json:"serial"`
	LBA      uint64 `json:"lba"`
	// Bad and Tuples are what was stored when the blocks were found bad, and Good is what the tuples vouch for.
	Bad    []byte `json:"bad"`
	Tuples []byte `json:"tuples"`
	Good   []byte `json:"good"`
}

// Result is the answer to a Patch.
type Result struct {
	// Mended says of each block whether it has the good data now. The others were left alone.
	Mended []bool `json:"mended"`
}

// Disk is the part of a *lun.Disk that Apply needs.
type Disk interface {
	Info() lun.Info
	Params(lba uint64) pi.Params
	ReadUnchecked(ctx context.Context, lba uint64, data, tuples []byte) error
	Hold(ctx context.Context, off, size int64, f func(block.Queue) error) error
}

// Apply holds the blocks against other writes and reads them again. Each that is still exactly as it
// was found gets the good data with its old tuple, durably. After an error, some may have got it.
func Apply(ctx context.Context, d Disk, p Patch) (Result, error) {
	info := d.Info()
	if err := p.check(d, info); err != nil || len(p.Good) == 0 {
		return Result{}, err
	}
	size := info.BlockSize
	mended := make([]bool, len(p.Good)/size)
	err := d.Hold(ctx, int64(p.LBA)*int64(size), int64(len(p.Good)), func(q block.Queue) error {
		data, tuples, err := Read(ctx, d, p.LBA, len(mended))
		if err != nil {
			return fmt.Errorf("check the blocks from LBA %d on again: %w", p.LBA, err)
		}
		holds := func(i int, want []byte) bool {
			return bytes.Equal(data[i*size:][:size], want[i*size:][:size]) &&
				pi.DecodeTuple(tuples[i*pi.TupleLen:]) == pi.DecodeTuple(p.Tuples[i*pi.TupleLen:])
		}
		stillBad := func(i int) bool {
			return holds(i, p.Bad) && !pi.Verify(d.Params(p.LBA+uint64(i)), data[i*size:][:size], tuples[i*pi.TupleLen:][:pi.TupleLen]).OK()
		}
		for i := 0; i < len(mended); {
			if !stillBad(i) {
				mended[i] = holds(i, p.Good) // by an earlier try, whose answer was lost
				i++
				continue
			}
			first := i
			for i < len(mended) && stillBad(i) {
				i++
			}
			err := block.Do(q, block.Request{
				Op: block.OpWrite, FUA: true, Off: (int64(p.LBA) + int64(first)) * int64(size), Size: int64((i - first) * size),
				Buf: p.Good[first*size : i*size],
				PI:  block.Protection{Tuples: block.List{Segments: [][]byte{p.Tuples[first*pi.TupleLen : i*pi.TupleLen]}}},
			})
			if err != nil && !errors.Is(err, block.ErrMedium) { // which need not stop the repair of others
				return err
			}
			for ; first < i; first++ {
				mended[first] = err == nil
			}
		}
		return nil
	})
	return Result{mended}, err
}

func (p *Patch) check(d Disk, info lun.Info) error {
	blocks, total := len(p.Good)/info.BlockSize, uint64(info.Size)/uint64(info.BlockSize)
	switch {
	case !stockid.OneVolume(info.Vendor, info.Identity, info.Serial, p.Identity, p.Serial):
		return exit.Errorf(exit.FatalLogin, "the LUN is no longer the volume that was scrubbed")
	case info.ReadOnly:
		return exit.Errorf(exit.Permission, "the LUN is write-protected")
	case info.PIType == pi.None:
		return exit.With(exit.FatalLogin, lun.ErrNoPI)
	case len(p.Good) > MaxBytes || len(p.Good) != blocks*info.BlockSize || len(p.Bad) != len(p.Good) || len(p.Tuples) != blocks*pi.TupleLen,
		p.LBA > total || uint64(blocks) > total-p.LBA:
		return exit.Errorf(exit.BadArgument, "the repair does not have whole blocks inside the LUN")
	case pi.Verify(d.Params(p.LBA), p.Good, p.Tuples).Verified != blocks:
		return exit.Errorf(exit.BadArgument, "the repair has data that its tuples do not vouch for")
	}
	return nil
}

// Read returns any number of blocks and their tuples, as they are stored.
func Read(ctx context.Context, d Disk, lba uint64, blocks int) (data, tuples []byte, err error) {
	info := d.Info()
	size, step := info.BlockSize, info.MaxTransfer/info.BlockSize
	data, tuples = make([]byte, blocks*size), make([]byte, blocks*pi.TupleLen)
	for i := 0; i < blocks && err == nil; i += step {
		end := min(i+step, blocks)
		err = d.ReadUnchecked(ctx, lba+uint64(i), data[i*size:end*size], tuples[i*pi.TupleLen:end*pi.TupleLen])
	}
	return data, tuples, err
}
