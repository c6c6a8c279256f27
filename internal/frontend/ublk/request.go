package ublk

import (
	"encoding/binary"
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

// decode turns a descriptor into a Request without memory and owner, and says how many
// bytes of tuples come with it. The Disk checks the range against its size.
func decode(descriptor []byte, blockSize int) (r block.Request, tuplesLen int, errno unix.Errno) {
	flags := binary.NativeEndian.Uint32(descriptor)
	sectors, first := binary.NativeEndian.Uint32(descriptor[4:]), binary.NativeEndian.Uint64(descriptor[8:])
	switch uint8(flags) {
	case opRead:
		r.Op = block.OpRead
	case opWrite:
		r.Op = block.OpWrite
	case opFlush: // its range means nothing
		return block.Request{Op: block.OpFlush}, 0, 0
	case opDiscard:
		r.Op = block.OpTrim
	case opWriteZeroes:
		r.Op, r.NoHole = block.OpWriteZeroes, flags&flagNoUnmap != 0
	default:
		return block.Request{}, 0, unix.EOPNOTSUPP
	}
	r.Off, r.Size, r.FUA = int64(first)*sectorSize, int64(sectors)*sectorSize, r.Op != block.OpRead && flags&flagFUA != 0
	if r.Size == 0 || first > math.MaxInt64/sectorSize-uint64(sectors) || (r.Off|r.Size)%int64(blockSize) != 0 || hasData(r.Op) && r.Size > maxRequest {
		return block.Request{}, 0, unix.EINVAL
	}
	if hasData(r.Op) && flags&flagIntegrity != 0 {
		tuplesLen = int(r.Size) / blockSize * pi.TupleLen
	}
	return r, tuplesLen, 0
}

func hasData(op block.Op) bool { return op == block.OpRead || op == block.OpWrite }

// errnos has the numbers that the block layer passes on; it makes EIO of most others.
// They are those of the kernel's SCSI disks. Lost writes may wrap another kind.
var errnos = []struct {
	kind  error
	errno unix.Errno
}{
	{block.ErrWritesLost, unix.EIO},
	{block.ErrProtection, unix.EILSEQ},
	{block.ErrNoSpace, unix.ENOSPC},
	{block.ErrReservation, unix.EBADE},
	{block.ErrMedium, unix.ENODATA},
	{block.ErrTransport, unix.ENOLINK},
	{block.ErrReadOnly, unix.EREMOTEIO},
	{block.ErrInvalid, unix.EINVAL},
}

func errnoOf(err error) unix.Errno {
	for _, e := range errnos {
		if errors.Is(err, e.kind) {
			return e.errno
		}
	}
	return unix.EIO
}
