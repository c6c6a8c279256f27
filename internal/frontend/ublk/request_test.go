package ublk

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

func descriptor(flags, sectors uint32, first uint64) []byte {
	b := binary.NativeEndian.AppendUint32(nil, flags)
	b = binary.NativeEndian.AppendUint32(b, sectors)
	return append(binary.NativeEndian.AppendUint64(b, first), make([]byte, 8)...)
}

func TestDescriptorBecomesItsRequest(t *testing.T) {
	for name, tc := range map[string]struct {
		descriptor []byte
		want       block.Request
		tuplesLen  int
		errno      unix.Errno
	}{
		"read":               {descriptor(0, 8, 16), block.Request{Op: block.OpRead, Off: 8192, Size: 4096}, 0, 0},
		"write with tuples":  {descriptor(1|1<<13|1<<18, 16, 0), block.Request{Op: block.OpWrite, FUA: true, Size: 8192}, 16, 0},
		"flush":              {descriptor(2|1<<18, 0, math.MaxUint64), block.Request{Op: block.OpFlush}, 0, 0},
		"long discard":       {descriptor(3, 1<<22, 8), block.Request{Op: block.OpTrim, Off: 4096, Size: 1 << 31}, 0, 0},
		"zeroes and no hole": {descriptor(5|1<<15|1<<18, 8, 0), block.Request{Op: block.OpWriteZeroes, NoHole: true, Size: 4096}, 0, 0},
		"zone reset":         {descriptor: descriptor(15, 8, 0), errno: unix.EOPNOTSUPP},
		"empty":              {descriptor: descriptor(0, 0, 0), errno: unix.EINVAL},
		"part of a block":    {descriptor: descriptor(1, 8, 1), errno: unix.EINVAL},
		"too long":           {descriptor: descriptor(0, maxRequest/512+8, 0), errno: unix.EINVAL},
		"wrapping offset":    {descriptor: descriptor(1, 8, 1<<55), errno: unix.EINVAL},
	} {
		if got, tuplesLen, errno := decode(tc.descriptor, 4096); !reflect.DeepEqual(got, tc.want) || tuplesLen != tc.tuplesLen || errno != tc.errno {
			t.Errorf("%s: got %+v, %d bytes of tuples and errno %d", name, got, tuplesLen, errno)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(uint32(1|1<<18), uint32(8), uint64(8), true)
	f.Add(uint32(3), uint32(math.MaxUint32), uint64(1<<54-1), false)
	f.Fuzz(func(t *testing.T, flags, sectors uint32, first uint64, large bool) {
		blockSize := map[bool]int{false: 512, true: 4096}[large]
		r, tuplesLen, errno := decode(descriptor(flags, sectors, first), blockSize)
		switch {
		case errno != 0 || r.Op == block.OpFlush:
			if r.Size != 0 || tuplesLen != 0 {
				t.Fatalf("%+v with errno %d wants memory", r, errno)
			}
		case r.Off < 0 || r.Off+r.Size <= r.Off || uint64(r.Off/512) != first || r.Size/512 != int64(sectors):
			t.Fatalf("%+v has another range", r)
		case r.Off%int64(blockSize) != 0 || r.Size%int64(blockSize) != 0:
			t.Fatalf("%+v is not whole blocks", r)
		case hasData(r.Op) && int(r.Size)+tuplesLen > block.MaxPayload:
			t.Fatalf("%+v with %d bytes of tuples cannot be borrowed", r, tuplesLen)
		case tuplesLen != 0 && (!hasData(r.Op) || tuplesLen/8 != int(r.Size)/blockSize):
			t.Fatalf("%+v has %d bytes of tuples", r, tuplesLen)
		}
	})
}

func TestLostWritesAreNotPassedOffAsTheirCause(t *testing.T) {
	if got := errnoOf(fmt.Errorf("%w: %w", block.ErrWritesLost, block.ErrTransport)); got != unix.EIO {
		t.Errorf("got %v", got)
	}
}
