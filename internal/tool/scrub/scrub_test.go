package scrub

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const blockSize, pieceBlocks = 512, 16

type fault int

const (
	badGuard fault = iota + 1
	badRefTag
	neverWritten
	mediumError
	tornOnce
	tornTwice
	notZeros // and unprotected
)

// fakeDisk holds zeroes, whose guard is 0, and has faults in some blocks.
type fakeDisk struct {
	blocks  uint64
	faults  map[uint64]fault
	latency time.Duration
	fail    func(lba uint64) error
	piType  pi.Type
	fakeMap

	mu             sync.Mutex
	reads          map[uint64]int // of each block
	inFlight, most int
}

func newDisk(blocks uint64, faults map[uint64]fault) *fakeDisk {
	return &fakeDisk{blocks: blocks, piType: pi.Type1, faults: faults, reads: map[uint64]int{}, fail: func(uint64) error { return nil }}
}

func (d *fakeDisk) Info() lun.Info {
	return lun.Info{Size: int64(d.blocks) * blockSize, BlockSize: blockSize, PIType: d.piType, MaxTransfer: pieceBlocks * blockSize}
}

func (d *fakeDisk) Params(lba uint64) pi.Params {
	return pi.Params{Type: pi.Type1, BlockSize: blockSize, RefTag: uint32(lba), Check: pi.FieldGuard | pi.FieldRefTag}
}

func (d *fakeDisk) ReadUnchecked(_ context.Context, first uint64, data, tuples []byte) error {
	d.mu.Lock()
	d.inFlight++
	d.most = max(d.most, d.inFlight)
	d.mu.Unlock()
	time.Sleep(d.latency)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inFlight--

	blocks := uint64(len(data) / blockSize)
	for lba := first; lba < first+blocks; lba++ {
		if d.faults[lba] == mediumError {
			return scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeReadError}
		}
	}
	for lba := first; lba < first+blocks; lba++ {
		d.reads[lba]++
		tuple := pi.Tuple{RefTag: uint32(lba)}
		data[(lba-first)*blockSize] = 0
		switch f := d.faults[lba]; {
		case f == notZeros:
			data[(lba-first)*blockSize], tuple.AppTag = 1, 0xffff
		case f == badGuard, f == tornOnce && d.reads[lba] <= 1, f == tornTwice && d.reads[lba] <= 2:
			tuple.Guard = 0xbad
		case f == badRefTag:
			tuple.RefTag++
		case f == neverWritten:
			tuple = pi.Tuple{Guard: 0xffff, AppTag: 0xffff, RefTag: 0xffffffff}
		}
		tuple.Encode(tuples[(lba-first)*pi.TupleLen:])
	}
	return d.fail(first)
}

func collect(ctx context.Context, d Disk, r Range, rate int64) (found []Block, totals Totals, err error) {
	totals, err = Run(ctx, d, r, Options{Rate: rate}, func(bad []Block, _ Totals) error {
		found = append(found, bad...)
		return nil
	})
	return found, totals, err
}

func TestEveryFaultInTheRangeIsFoundOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const blocks = 200
		d := newDisk(blocks, rapid.MapOf(rapid.Uint64Range(0, blocks-1), rapid.Map(rapid.IntRange(1, int(tornTwice)),
			func(n int) fault { return fault(n) })).Draw(t, "faults"))
		r := Range{LBA: rapid.Uint64Range(0, blocks-1).Draw(t, "lba")}
		r.Blocks = rapid.Uint64Range(1, blocks-r.LBA).Draw(t, "blocks")

		var want []Block
		wantTotals := Totals{Done: r.Blocks}
		for _, lba := range slices.Sorted(maps.Keys(d.faults)) {
			if lba-r.LBA >= r.Blocks {
				continue
			}
			switch ref := uint32(lba); d.faults[lba] {
			case badGuard:
				want = append(want, Block{lba, Bad, pi.Tuple{Guard: 0xbad, RefTag: ref}, pi.FieldGuard, 0, 0xbad, nil, ""})
			case badRefTag:
				want = append(want, Block{lba, Bad, pi.Tuple{RefTag: ref + 1}, pi.FieldRefTag, ref, ref + 1, nil, ""})
			case mediumError:
				want = append(want, Block{LBA: lba, Verdict: Unreadable, Err: scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeReadError}})
			case neverWritten:
				wantTotals.Unprotected++
				wantTotals.UnprotectedAllocated++
			case tornOnce, tornTwice:
				wantTotals.Recovered++
			}
		}
		wantTotals.Bad = uint64(len(want))
		wantTotals.Good = r.Blocks - wantTotals.Bad - wantTotals.Unprotected

		rapid.SyncTest(t, func(t *rapid.T) {
			got, totals, err := collect(context.Background(), d, r, 0)
			if err != nil || !slices.Equal(got, want) || totals != wantTotals {
				t.Fatalf("found %+v, %+v, %v\nwant  %+v, %+v", got, totals, err, want, wantTotals)
			}
		})
	})
}

func TestReadsOverlapUpToTheDepth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk(1000, nil)
		d.latency = time.Millisecond
		if _, _, err := collect(t.Context(), d, Range{0, 1000}, 0); err != nil || d.most != depth {
			t.Errorf("%d reads were in flight, want %d; error %v", d.most, depth, err)
		}
	})
}

func TestTheRateCoversRereadsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blocks, rate = 300, 20 * blockSize
		d := newDisk(blocks, map[uint64]fault{})
		for lba := range uint64(100) {
			d.faults[lba] = badGuard
		}
		start := time.Now()
		_, _, err := collect(t.Context(), d, Range{0, blocks}, rate)
		// 500 blocks are read, and nothing waits for the last two.
		if took, want := time.Since(start), 24900*time.Millisecond; err != nil || took != want {
			t.Errorf("took %v, want %v; error %v", took, want, err)
		}
	})
}

func TestAnInterruptedScrubCountsWhatItReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 1050*time.Millisecond)
		defer cancel()
		d := newDisk(1000, map[uint64]fault{999: badGuard})
		found, totals, err := collect(ctx, d, Range{0, 1000}, 100*blockSize)
		if want := (Totals{Done: 110, Good: 110}); !errors.Is(err, context.DeadlineExceeded) || totals != want || found != nil {
			t.Errorf("found %v, %+v, %v; want %+v", found, totals, err, want)
		}
	})
}

func TestAFailureOfTheWholeLUNBlamesNoBlock(t *testing.T) {
	for failure, code := range map[error]exit.Code{
		&iscsi.LostError{Cause: errors.New("reset")}:      exit.Transport,
		iscsi.StatusError(scsi.StatusReservationConflict): exit.Busy,
		scsi.Sense{Key: scsi.KeyIllegalRequest}:           exit.Failure,
	} {
		d := newDisk(1000, nil)
		d.fail = func(lba uint64) error {
			if lba >= 160 {
				return failure
			}
			return nil
		}
		found, totals, err := collect(t.Context(), d, Range{0, 1000}, 0)
		if !errors.Is(err, failure) || exit.CodeOf(err) != code || totals.Done != 160 || found != nil {
			t.Errorf("after %q: found %v, %+v, %v, code %d", failure, found, totals, err, exit.CodeOf(err))
		}
	}
}

func TestAFailedReportEndsTheScrub(t *testing.T) {
	full := errors.New("no space for the output")
	totals, err := Run(t.Context(), newDisk(1000, nil), Range{0, 1000}, Options{}, func([]Block, Totals) error { return full })
	if !errors.Is(err, full) || totals.Done != pieceBlocks {
		t.Errorf("got %+v, %v", totals, err)
	}
}

func TestARangeMustLieInsideTheLUN(t *testing.T) {
	info := newDisk(100, nil).Info()
	for _, r := range []Range{{100, 0}, {0, 101}, {99, 2}, {1, math.MaxUint64}} {
		if _, err := r.Within(info); exit.CodeOf(err) != exit.BadArgument {
			t.Errorf("%v: error %v", r, err)
		}
	}
	if r, err := (Range{LBA: 40}).Within(info); err != nil || r != (Range{40, 60}) {
		t.Errorf("an open range became %v, %v", r, err)
	}
}

func TestExamineGivesEachVerdict(t *testing.T) {
	d := newDisk(9, map[uint64]fault{1: badRefTag, 2: neverWritten, 3: mediumError, 4: tornOnce})
	for lba, want := range []Verdict{Good, Bad, Unprotected, Unreadable, Good} {
		if b, data, err := Examine(t.Context(), d, uint64(lba)); err != nil || (data == nil) != (want == Unreadable) || b.Verdict != want {
			t.Errorf("LBA %d: %+v, %v; want %s", lba, b, err, want)
		}
	}
}
