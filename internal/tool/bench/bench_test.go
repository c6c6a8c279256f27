package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

const (
	requestSize = 4096
	places      = 16
)

// testDisk completes what is queued a millisecond after each Kick, which in a
// bubble makes every figure exact.
type testDisk struct {
	block.Disk
	readOnly bool
	lent     int
	serve    func(*block.Request) error // called under mu

	mu     sync.Mutex
	queued []*block.Request
}

// Geometry leaves a rest at the end that is too short for a request.
func (d *testDisk) Geometry() block.Geometry {
	return block.Geometry{Size: places*requestSize + 1024, BlockSize: 1024, ReadOnly: d.readOnly}
}

func (d *testDisk) TryBorrow(n int) []byte {
	if d.lent == 20 {
		return nil
	}
	d.lent++
	return make([]byte, n)
}

func (d *testDisk) Return([]byte) { d.lent-- }

func (d *testDisk) Submit(r *block.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queued = append(d.queued, r)
}

func (d *testDisk) Kick() {
	d.mu.Lock()
	defer d.mu.Unlock()
	batch := d.queued
	d.queued = nil
	time.AfterFunc(time.Millisecond, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, r := range batch {
			owner := r.Owner
			owner.Complete(r, d.serve(r))
			owner.BatchEnd()
		}
	})
}

func load(pattern string) Load {
	return Load{Pattern: pattern, MixReads: 75, BlockSize: requestSize, Depth: 5, Queues: 2, Duration: time.Second}
}

// measure runs l in a bubble. serve gets a function that interrupts the run.
func measure(t *testing.T, l Load, serve func(r *block.Request, interrupt func()) error) (result *Result, err error) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		d := &testDisk{serve: func(r *block.Request) error { return serve(r, cancel) }}
		if result, err = Run(ctx, d, l); d.lent != 0 {
			t.Errorf("%d buffers were not returned", d.lent)
		}
		time.Sleep(time.Second) // for the timers of empty kicks
	})
	return result, err
}

func TestFiguresFollowFromDepthAndLatency(t *testing.T) {
	got, err := measure(t, load("randread"), func(*block.Request, func()) error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	const ms = time.Millisecond
	want := Side{IOs: 5000, IOPS: 5000, MiBPerSec: 5000.0 / 256, Latency: histogram.Summary{Mean: ms, P50: ms, P90: ms, P99: ms, P999: ms, Max: ms}}
	if got.Read != want || got.Write != (Side{}) || got.Seconds != 1 || !got.Complete {
		t.Errorf("got %+v, want reads of %+v", got, want)
	}
	if rows := fmt.Sprint(got.Rows()[1:]); rows != "[[read 5000 5000 19.5 1ms 1ms 1ms 1ms 1ms 1ms]]" {
		t.Errorf("the table is %s", rows)
	}
}

func TestPatternsDoWhatTheyAreNamedFor(t *testing.T) {
	for pattern, reads := range map[string][2]int{ // the least and the most, of 1000
		"read": {1000, 1000}, "write": {0, 0}, "rw": {650, 850},
		"randread": {1000, 1000}, "randwrite": {0, 0}, "randrw": {650, 850},
	} {
		t.Run(pattern, func(t *testing.T) {
			l := load(pattern)
			l.Depth, l.Queues = 1, 1
			var all, read, inOrder int
			seen := map[int64]bool{}
			got, err := measure(t, l, func(r *block.Request, _ func()) error {
				if r.Off%requestSize != 0 || r.Off >= places*requestSize || len(r.Buf) != requestSize {
					return errors.New("out of place")
				}
				if r.Op == block.OpRead {
					read++
					clear(r.Buf)
				} else if bytes.Count(r.Buf, []byte{0}) > requestSize/16 {
					return errors.New("the data is not random")
				}
				if r.Off == int64(all%places*requestSize) {
					inOrder++
				}
				all, seen[r.Off] = all+1, true
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			if read < reads[0] || read > reads[1] || got.Read.IOs != uint64(read) || got.Write.IOs != uint64(all-read) {
				t.Errorf("%d of %d were reads; the result is %+v", read, all, got)
			}
			if l.Writes() != (read < all) {
				t.Errorf("Writes() is %v", l.Writes())
			}
			if len(seen) != places || (inOrder == all) == strings.HasPrefix(pattern, "rand") {
				t.Errorf("%d places were used, and %d of %d requests were in order", len(seen), inOrder, all)
			}
		})
	}
}

func TestOneFailureEndsEveryQueue(t *testing.T) {
	broken, served := errors.New("broken"), uint64(0)
	got, err := measure(t, load("read"), func(*block.Request, func()) error {
		if served++; served == 100 {
			return broken
		}
		return nil
	})
	if !errors.Is(err, broken) || got.Complete || got.Read.IOs != served-1 || served > 120 {
		t.Errorf("%d were served; got %+v and %v", served, got, err)
	}
}

func TestInterruptedRunKeepsWhatItMeasured(t *testing.T) {
	served := 0
	got, err := measure(t, load("read"), func(_ *block.Request, interrupt func()) error {
		if served++; served > 100 {
			interrupt()
			return block.ErrShutdown
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || got.Complete || got.Read.IOs != 100 {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestLoadThatDoesNotFitIsRefusedBeforeAnyIO(t *testing.T) {
	for words, change := range map[string]func(*Load){
		"multiple of the LUN's":  func(l *Load) { l.BlockSize = 512 },
		"the whole LUN":          func(l *Load) { l.BlockSize = 1 << 20 },
		"room for a depth of 20": func(l *Load) { l.Depth = 21 },
		"read-only":              func(l *Load) { l.Pattern = "rw" },
	} {
		l, d := load("read"), &testDisk{readOnly: true}
		change(&l)
		got, err := Run(t.Context(), d, l)
		if got != nil || err == nil || !strings.Contains(err.Error(), words) || d.lent != 0 {
			t.Errorf("got %v and %v with %d buffers on loan, want %q", got, err, d.lent, words)
		}
	}
}

// instantDisk completes within Submit, and ends the run after a number of requests.
type instantDisk struct {
	testDisk
	left int
}

func (d *instantDisk) Submit(r *block.Request) {
	var err error
	if d.left--; d.left < 0 {
		err = block.ErrShutdown
	}
	r.Owner.Complete(r, err)
	r.Owner.BatchEnd()
}

func (*instantDisk) Kick() {}

func TestRequestsDoNotAllocate(t *testing.T) {
	const requests = 20000
	l := load("randrw")
	l.Queues, l.Duration = 1, time.Hour
	allocs := testing.AllocsPerRun(1, func() {
		if got, _ := Run(t.Context(), &instantDisk{left: requests}, l); got.Read.IOs+got.Write.IOs != requests {
			t.Errorf("got %+v", got)
		}
	})
	if allocs > 100 { // which is for setting up
		t.Errorf("%v allocations for %d requests", allocs, requests)
	}
}

func TestTableRoundsToThreeDigits(t *testing.T) {
	got := []time.Duration{threeDigits(999), threeDigits(12345), threeDigits(1236 * time.Millisecond)}
	if want := []time.Duration{999, 12300, 1240 * time.Millisecond}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
