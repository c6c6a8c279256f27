package blocktest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

// Medium is the storage behind a Disk, reached without it. It checks no tuple.
type Medium interface {
	Read(lba uint64, data, tuples []byte) error
	Write(lba uint64, data, tuples []byte) error
}

// Exercise makes random requests of a Disk whose PI type is that of its Medium. What
// it writes must be on the medium, and what it puts there must be read, tuples too.
// A write with one wrong bit must change nothing. Some requests are above
// Geometry.MaxTransfer, which should be small.
func Exercise(t *testing.T, disk block.Disk, medium Medium, seed uint64, rounds int) {
	t.Helper()
	g := disk.Geometry()
	e := &exercise{disk: disk, medium: medium, Geometry: g, source: rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)})}
	e.random = rand.New(e.source)
	largest := 3 * int(g.MaxTransfer)
	mapped, err := unix.Mmap(-1, 0, Room(largest), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	lent := disk.TryBorrow(Room(largest))
	defer disk.Return(lent)
	e.memories = [][]byte{make([]byte, Room(largest)), mapped, lent}

	for round := range rounds {
		e.blocks = 1 + e.random.IntN(8)
		if round%4 == 0 {
			e.blocks = 1 + e.random.IntN(largest/g.BlockSize)
		}
		e.lba = e.random.Uint64N(uint64(int(g.Size)/g.BlockSize - e.blocks + 1))
		for _, step := range []func() error{e.write, e.writeWrong, e.read} {
			if err := step(); err != nil {
				t.Fatalf("seed %d, round %d, %d blocks at LBA %d: %v", seed, round, e.blocks, e.lba, err)
			}
		}
	}
}

type exercise struct {
	block.Geometry
	disk     block.Disk
	medium   Medium
	source   *rand.ChaCha8
	random   *rand.Rand
	memories [][]byte
	lba      uint64
	blocks   int
}

// content is a run of blocks. Without PI it has no tuples.
type content struct{ data, tuples []byte }

func (e *exercise) blank() content {
	c := content{data: make([]byte, e.blocks*e.BlockSize)}
	if e.PIType != pi.None {
		c.tuples = make([]byte, e.blocks*pi.TupleLen)
	}
	return c
}

// invent makes random blocks. If they are the caller's own, every tag that may be is
// random too, so that no tuple made on the way can pass for one of them.
func (e *exercise) invent(own bool) content {
	c := e.blank()
	_, _ = e.source.Read(c.data) // it cannot fail
	for i := range len(c.tuples) / pi.TupleLen {
		var appTag uint16
		var refTag uint32
		if own {
			appTag, refTag = uint16(1+e.random.IntN(0xFFFE)), e.random.Uint32()
		}
		if e.PIType != pi.Type3 {
			refTag = uint32(e.lba) + uint32(i)
		}
		guard := pi.Guard(c.data[i*e.BlockSize:][:e.BlockSize])
		binary.BigEndian.PutUint64(c.tuples[i*pi.TupleLen:], uint64(guard)<<48|uint64(appTag)<<32|uint64(refTag))
	}
	return c
}

// untouched fills the memory around a request's bytes.
const untouched = 0xA5

// layout is a request and the memory that it lies in.
type layout struct {
	block.Request
	data     block.List // also if the Request has Buf
	memories [][]byte
}

func (e *exercise) lay(op block.Op, own bool) *layout {
	size, tuplesSize := e.blocks*e.BlockSize, e.blocks*pi.TupleLen
	memory, tuples := e.memories[e.random.IntN(len(e.memories))][:Room(size)], bytes.Repeat([]byte{untouched}, Room(tuplesSize))
	copy(memory, bytes.Repeat([]byte{untouched}, len(memory)))
	l := &layout{Request: block.Request{Op: op, Off: int64(e.lba) * int64(e.BlockSize), Size: int64(size)}, memories: [][]byte{memory, tuples}}
	if e.random.IntN(4) == 0 {
		l.Buf = memory[e.random.IntN(64):][:size]
		l.data.Segments = [][]byte{l.Buf}
	} else {
		l.Data = Scatter(e.random, memory, size)
		l.data = l.Data
	}
	if own {
		l.PI.Tuples = Scatter(e.random, tuples, tuplesSize)
	}
	return l
}

func (l *layout) fill(c content) *layout {
	Fill(l.data, c.data)
	Fill(l.PI.Tuples, c.tuples)
	return l
}

// holds checks that l has c, and that the memory around it is as it was.
func (l *layout) holds(c content) error {
	got := content{Gather(l.data, len(c.data)), c.tuples}
	if l.PI.Tuples.Segments != nil {
		got.tuples = Gather(l.PI.Tuples, len(c.tuples))
	}
	l.fill(content{bytes.Repeat([]byte{untouched}, len(c.data)), bytes.Repeat([]byte{untouched}, len(c.tuples))})
	for _, memory := range l.memories {
		if bytes.Count(memory, []byte{untouched}) != len(memory) {
			return errors.New("bytes outside the request have changed")
		}
	}
	return compare("the caller's memory", got, c)
}

func compare(where string, got, want content) error {
	switch {
	case !bytes.Equal(got.data, want.data):
		return fmt.Errorf("%s has wrong data", where)
	case !bytes.Equal(got.tuples, want.tuples):
		return fmt.Errorf("%s has wrong tuples", where)
	}
	return nil
}

func (e *exercise) stored() (content, error) {
	c := e.blank()
	return c, e.medium.Read(e.lba, c.data, c.tuples)
}

func (e *exercise) ownTuples() bool { return e.PIType != pi.None && e.random.IntN(4) > 0 }

func (e *exercise) write() error {
	own := e.ownTuples()
	want := e.invent(own)
	l := e.lay(block.OpWrite, own).fill(want)
	if err := block.Do(e.disk, l.Request); err != nil {
		return err
	}
	got, err := e.stored()
	return errors.Join(err, compare("after a write, the medium", got, want), l.holds(want))
}

// writeWrong flips a bit of the data or a guard. Without PI, any tuples are wrong.
func (e *exercise) writeWrong() error {
	before, err := e.stored()
	if err != nil {
		return err
	}
	c, want := e.invent(true), block.ErrProtection
	switch {
	case e.PIType == pi.None:
		want = block.ErrInvalid
	case e.random.IntN(2) == 0:
		c.data[e.random.IntN(len(c.data))] ^= 1
	default:
		c.tuples[e.random.IntN(e.blocks)*pi.TupleLen] ^= 1
	}
	if err := block.Do(e.disk, e.lay(block.OpWrite, true).fill(c).Request); !errors.Is(err, want) {
		return errors.Join(fmt.Errorf("a wrong write did not fail with %q", want.Error()), err)
	}
	after, err := e.stored()
	return errors.Join(err, compare("after a wrong write, the medium", after, before))
}

func (e *exercise) read() error {
	want := e.invent(true)
	if err := e.medium.Write(e.lba, want.data, want.tuples); err != nil {
		return err
	}
	l := e.lay(block.OpRead, e.ownTuples())
	if err := block.Do(e.disk, l.Request); err != nil {
		return err
	}
	return l.holds(want)
}
