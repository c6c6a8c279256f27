package fault_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/iserctl/iserctl/nbd"
)

// stamp fills a block with bytes that say where and when it was written. Version 0 is zeros.
//
//go:norace
func stamp(block []byte, lba int, version uint32) {
	word := uint64(version) * (uint64(lba)<<32 | 1)
	for i := 0; i < len(block); i += 8 {
		binary.LittleEndian.PutUint64(block[i:], word*uint64(i+1))
	}
}

func stamped(lba, blocks int, version uint32) []byte {
	data := make([]byte, blocks*blockSize)
	for i := range blocks {
		stamp(data[i*blockSize:][:blockSize], lba+i, version)
	}
	return data
}

// zone is a run of blocks that one goroutine uses, one request at a time. After
// a write that succeeded, a block holds exactly that. After one that failed, it
// may also hold that one, until the next success.
type zone struct {
	first   int
	may     [][]uint32 // the versions that each block may hold
	version uint32
	random  *rand.Rand
	failed  int // requests
}

func newZone(first, blocks int, random *rand.Rand) *zone {
	z := &zone{first: first, may: make([][]uint32, blocks), random: random}
	for i := range z.may {
		z.may[i] = []uint32{0}
	}
	return z
}

// step makes one random request. It returns an error only for a wrong byte.
func (z *zone) step(d disk) error {
	// Mostly small requests in a small area, so that writes keep overtaking each other's blocks.
	blocks, area := 1+z.random.IntN(16), 64
	if z.random.IntN(32) == 0 {
		blocks, area = 1+z.random.IntN(len(z.may)), len(z.may)
	}
	at := z.random.IntN(area - blocks + 1)
	switch n := z.random.IntN(32); {
	case n == 0:
		z.write(d, nbd.OpWriteZeroes, at, blocks, 0)
	case n < 16:
		z.version++
		z.write(d, nbd.OpWrite, at, blocks, z.version)
	default:
		return z.read(d, at, blocks)
	}
	return nil
}

func (z *zone) write(d disk, op nbd.Op, at, blocks int, version uint32) {
	err := d.do(op, z.first+at, stamped(z.first+at, blocks, version))
	if err != nil {
		z.failed++
	}
	for i := at; i < at+blocks; i++ {
		if err == nil {
			z.may[i] = z.may[i][:0]
		}
		z.may[i] = append(z.may[i], version)
	}
}

func (z *zone) read(d disk, at, blocks int) error {
	data := make([]byte, blocks*blockSize)
	if d.do(nbd.OpRead, z.first+at, data) != nil {
		z.failed++
		return nil
	}
	want := make([]byte, blockSize)
	for i := range blocks {
		lba, got := z.first+at+i, data[i*blockSize:][:blockSize]
		if !slices.ContainsFunc(z.may[at+i], func(version uint32) bool {
			stamp(want, lba, version)
			return bytes.Equal(got, want)
		}) {
			return fmt.Errorf("LBA %d may hold versions %v, but starts like version %d", lba, z.may[at+i], binary.LittleEndian.Uint32(got))
		}
	}
	return nil
}
