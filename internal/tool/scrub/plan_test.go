package scrub

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/block"
)

// fakeMap is the allocation map of a fakeDisk.
type fakeMap struct {
	holes     []Range // nil: there is no map
	perAnswer int
	asked     func() error // called under the disk's mutex
}

func (d *fakeDisk) Geometry() block.Geometry {
	d.mu.Lock()
	defer d.mu.Unlock()
	return block.Geometry{BlockSize: blockSize, Extents: d.holes != nil}
}

func (d *fakeDisk) Kick() {}

func (d *fakeDisk) Submit(r *block.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	lba, end := uint64(r.Off/blockSize), uint64((r.Off+r.Size)/blockSize)
	found := r.Extents[:0]
	for lba < end && len(found) < min(len(r.Extents), max(d.perAnswer, 1)) {
		next, hole := end, false
		if i := slices.IndexFunc(d.holes, func(h Range) bool { return h.end() > lba }); i >= 0 {
			if next, hole = d.holes[i].LBA, d.holes[i].LBA <= lba; hole {
				next = d.holes[i].end()
			}
		}
		next = min(next, end)
		found, lba = append(found, block.Extent{Size: int64(next-lba) * blockSize, Hole: hole}), next
	}
	var err error
	if r.Extents = found; d.asked != nil {
		err = d.asked()
	}
	r.Owner.Complete(r, err)
}

func (d *fakeDisk) set(r Range, f fault) {
	for lba := r.LBA; lba < r.end(); lba++ {
		d.faults[lba] = f
	}
}

func totalsOf(d *fakeDisk, r Range, o Options) (Totals, error) {
	return Run(context.Background(), d, r, o, func([]Block, Totals) error { return nil })
}

func TestSkippingHolesChangesNoSum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := newDisk(0, map[uint64]fault{})
		d.holes, d.perAnswer = []Range{}, rapid.IntRange(1, 5).Draw(t, "extents in an answer")
		for range rapid.IntRange(1, 10).Draw(t, "extents") {
			r := Range{d.blocks, rapid.Uint64Range(1, 3*pieceBlocks).Draw(t, "blocks")}
			d.set(r, rapid.SampledFrom([]fault{0, neverWritten, badGuard, notZeros}).Draw(t, "content"))
			if d.blocks = r.end(); rapid.Bool().Draw(t, "hole") {
				d.holes = append(d.holes, r)
			}
		}
		r := Range{LBA: rapid.Uint64Range(0, d.blocks-1).Draw(t, "lba")}
		r.Blocks = rapid.Uint64Range(1, d.blocks-r.LBA).Draw(t, "blocks")
		want := Totals{Done: r.Blocks}
		for lba := r.LBA; lba < r.end(); lba++ {
			inHole := slices.ContainsFunc(d.holes, func(h Range) bool { return lba-h.LBA < h.Blocks })
			if inHole {
				want.InHoles++
			}
			switch d.faults[lba] {
			case 0:
				want.Good++
			case badGuard:
				want.Bad++
			default:
				if want.Unprotected++; !inHole {
					want.UnprotectedAllocated++
				}
			}
		}
		o := Options{ReadHoles: rapid.Bool().Draw(t, "read holes")}
		rapid.SyncTest(t, func(t *rapid.T) {
			if got, err := totalsOf(d, r, o); err != nil || got != want {
				t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
			}
		})
	})
}

func TestOnlyTheFirstBlockOfAHoleIsReadUnlessThatIsSuspect(t *testing.T) {
	for _, tc := range []struct {
		first fault
		o     Options
		read  int
		bad   uint64
	}{{0, Options{}, 1, 0}, {0, Options{ReadHoles: true}, 1000, 1}, {badRefTag, Options{}, 1000, 2}, {notZeros, Options{}, 1000, 1}} {
		synctest.Test(t, func(t *testing.T) {
			d := newDisk(1000, map[uint64]fault{0: tc.first, 777: badGuard})
			d.holes = []Range{{0, 1000}}
			if got, err := totalsOf(d, Range{0, 1000}, tc.o); err != nil || len(d.reads) != tc.read || got.Bad != tc.bad || got.InHoles != 1000 {
				t.Errorf("%+v: read %d blocks and got %+v, %v", tc, len(d.reads), got, err)
			}
		})
	}
}

func TestAMapThatIsOutOfDateCostsNeitherTimeNorAFalseAlarm(t *testing.T) {
	d := newDisk(1<<40, map[uint64]fault{16: notZeros})
	d.set(Range{0, 16}, neverWritten)
	d.holes, d.perAnswer = []Range{{16, 1<<40 - 16}}, 9
	d.asked = func() error { // the first blocks are discarded, and the first of the hole is written
		d.holes = []Range{{0, 16}, {17, 1<<40 - 17}}
		return nil
	}
	if got, err := totalsOf(d, Range{0, 16}, Options{}); err != nil || got.UnprotectedAllocated != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
	d.holes = []Range{{16, 1<<40 - 16}}
	if got, err := totalsOf(d, Range{16, 1<<40 - 16}, Options{}); err != nil || got.InHoles != 1<<40-17 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestWithoutAnAnswerEveryBlockIsAllocated(t *testing.T) {
	d := newDisk(100, map[uint64]fault{})
	d.set(Range{0, 100}, neverWritten)
	d.holes, d.asked = []Range{{0, 100}}, func() error { return errors.New("refused") }
	if got, err := totalsOf(d, Range{0, 100}, Options{}); err != nil || got != (Totals{Done: 100, Unprotected: 100, UnprotectedAllocated: 100}) {
		t.Errorf("got %+v, %v", got, err)
	}
}
