package store

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// maxLogged is how many runs of blocks with new guards the log names.
const maxLogged = 100

// reguarder gives a new guard to each block that disagrees with its tuple. It is
// the only place where a tuple is made for data that came with its own, and runs
// only over marked regions after a power loss.
type reguarder struct {
	*LUN
	dataBuf, tuplesBuf []byte
	runs               []extent // the first maxLogged
	renewed            int
}

func (l *LUN) reguardAll(marked []extent, logf func(string, ...any)) error {
	logf("checking the regions that were being written when the machine went down: %d", len(marked))
	step := min(MaxTransfer/uint64(l.blockSize), marked[0].end-marked[0].lba)
	size := int(l.offset(step))
	g := reguarder{LUN: l, dataBuf: make([]byte, size), tuplesBuf: make([]byte, l.TuplesLen(size))}
	for _, e := range marked {
		for lba := e.lba; lba < e.end; lba += step {
			if err := g.check(lba, int(min(step, e.end-lba))); err != nil {
				return err
			}
		}
	}
	for _, run := range g.runs {
		logf("new guards from LBA %d to %d", run.lba, run.end-1)
	}
	logf("gave %d blocks a new guard, because they disagreed with their tuples", g.renewed)
	l.repaired += g.renewed
	return nil
}

func (g *reguarder) check(lba uint64, blocks int) error {
	data, tuples := g.dataBuf[:blocks*g.blockSize], g.tuplesBuf[:blocks*pi.TupleLen]
	err := g.pending.read(g.tuples, lba, tuples)
	if err == nil && bytes.Equal(tuples, allOnes[:len(tuples)]) {
		return nil // never written, so the data need not be read
	}
	if err == nil {
		err = readAt(g.image, data, g.offset(lba))
	}
	if errors.Is(err, unix.EIO) {
		return g.checkEach(lba, blocks)
	} else if err != nil {
		return err
	}
	p := pi.Params{Type: g.piType, BlockSize: g.blockSize, Check: pi.FieldGuard}
	first, end := blocks, 0
	for i := range blocks {
		tuple := tuples[i*pi.TupleLen:][:pi.TupleLen]
		if r := pi.Verify(p, data[i*g.blockSize:][:g.blockSize], tuple); !r.OK() {
			t := pi.DecodeTuple(tuple)
			t.Guard = uint16(r.First.Expected)
			t.Encode(tuple)
			first, end = min(first, i), i+1
			g.count(lba + uint64(i))
		}
	}
	if end == 0 {
		return nil
	}
	return g.repair(lba+uint64(first), tuples[first*pi.TupleLen:end*pi.TupleLen])
}

// checkEach passes over the blocks that cannot be read, so that a bad sector
// costs no more than it does in a plain file.
func (g *reguarder) checkEach(lba uint64, blocks int) (err error) {
	for i := 0; blocks > 1 && i < blocks && err == nil; i++ {
		err = g.check(lba+uint64(i), 1)
	}
	return err
}

func (g *reguarder) count(lba uint64) {
	g.renewed++
	if n := len(g.runs); n > 0 && g.runs[n-1].end == lba {
		g.runs[n-1].end++
	} else if n < maxLogged {
		g.runs = append(g.runs, extent{lba, lba + 1})
	}
}
