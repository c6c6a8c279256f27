package fault_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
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

// client is what a zone is used through.
type client interface {
	do(op block.Op, lba int, data []byte) error
}

// zone is a run of blocks that one goroutine uses, one request at a time. After
// a write that succeeded, a block holds exactly that. After one that failed, it
// may also hold that one, until the next success.
//
// If the target can lose its cache, a block may fall back to what it held at any
// time since the last good flush. But then the next flush must say so.
type zone struct {
	first    int
	may      [][]uint32 // the versions that each block may hold
	since    [][]uint32 // those that it may have held since the last good flush
	volatile bool
	fellBack error // a block has, and no flush has failed since
	version  uint32
	random   *rand.Rand

	failed, failedFlushes int // requests
}

func newZone(first, blocks int, random *rand.Rand) *zone {
	z := &zone{first: first, may: make([][]uint32, blocks), since: make([][]uint32, blocks), random: random}
	for i := range z.may {
		z.may[i], z.since[i] = []uint32{0}, []uint32{0}
	}
	return z
}

// newZones divides the disk.
func newZones(seed uint64) []*zone {
	const blocks = diskSize / blockSize / zones
	all := make([]*zone, zones)
	for i := range all {
		all[i] = newZone(i*blocks, blocks, rand.New(rand.NewPCG(seed, uint64(100+i))))
	}
	return all
}

// step makes one random request. It returns an error only for a wrong byte or a flush that lied.
func (z *zone) step(c client) error {
	// Mostly small requests in a small area, so that writes keep overtaking each other's blocks.
	blocks, area := 1+z.random.IntN(16), 64
	if z.random.IntN(32) == 0 {
		blocks, area = 1+z.random.IntN(len(z.may)), len(z.may)
	}
	at := z.random.IntN(area - blocks + 1)
	switch n := z.random.IntN(32); {
	case n == 0:
		z.write(c, block.OpWriteZeroes, at, blocks, 0)
	case n == 1:
		return z.flush(c)
	case n < 16:
		z.version++
		z.write(c, block.OpWrite, at, blocks, z.version)
	default:
		return z.read(c, at, blocks)
	}
	return nil
}

func (z *zone) write(c client, op block.Op, at, blocks int, version uint32) {
	err := c.do(op, z.first+at, stamped(z.first+at, blocks, version))
	if err != nil {
		z.failed++
	}
	for i := at; i < at+blocks; i++ {
		if err == nil {
			z.may[i] = z.may[i][:0]
		}
		if z.may[i] = append(z.may[i], version); z.volatile {
			z.since[i] = append(z.since[i], version)
		}
	}
}

func (z *zone) flush(c client) error {
	from, to := z.may, z.since
	switch err := c.do(block.OpFlush, 0, nil); {
	case err == nil && z.fellBack != nil:
		return fmt.Errorf("a flush succeeded although %w", z.fellBack)
	case errors.Is(err, syscall.EIO), errors.Is(err, syscall.ENOSPC):
		z.failed++
		z.failedFlushes++
		from, to, z.fellBack = z.since, z.may, nil
	case err != nil: // it got no answer
		z.failed++
		return nil
	}
	for i := 0; z.volatile && i < len(from); i++ {
		to[i] = append(to[i][:0], from[i]...)
	}
	return nil
}

func (z *zone) read(c client, at, blocks int) error {
	data := make([]byte, blocks*blockSize)
	if c.do(block.OpRead, z.first+at, data) != nil {
		z.failed++
		return nil
	}
	want := make([]byte, blockSize)
	for i := range blocks {
		lba, got := z.first+at+i, data[i*blockSize:][:blockSize]
		matches := func(version uint32) bool {
			stamp(want, lba, version)
			return bytes.Equal(got, want)
		}
		if slices.ContainsFunc(z.may[at+i], matches) {
			continue
		}
		err := fmt.Errorf("LBA %d may hold versions %v, but starts like version %d", lba, z.may[at+i], binary.LittleEndian.Uint32(got))
		if !z.volatile || !slices.ContainsFunc(z.since[at+i], matches) {
			return err
		}
		z.fellBack = err
	}
	return nil
}

// verify reads the whole zone, of which no block may fail.
func (z *zone) verify(c client) error {
	z.failed = 0
	if err := z.read(c, 0, len(z.may)); err != nil || z.failed > 0 {
		return fmt.Errorf("the zone at LBA %d is unreadable or wrong: %w", z.first, cmp.Or(err, error(syscall.EIO)))
	}
	return nil
}

// run steps through c until stop says so.
func (z *zone) run(t *testing.T, c client, stop func() bool) {
	for !t.Failed() && !stop() {
		failed := z.failed
		if err := z.step(c); err != nil {
			t.Error(err)
		}
		if z.failed > failed {
			time.Sleep(time.Millisecond) // leave the CPU to the recovery
		}
	}
}
