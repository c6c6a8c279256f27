package lun_test

import (
	"maps"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// These end a bucket, so they come back exactly.
const readTime, writeTime = 1024 * time.Microsecond, 4096 * time.Microsecond

// openSlow opens a device that serves one command at a time.
func openSlow(t *testing.T, dev *device) *disk {
	t.Helper()
	d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		c.AcceptLogin()
		c.Run(func(r *request) bool {
			time.Sleep(map[byte]time.Duration{0x88: readTime, 0x8a: writeTime}[r.CDB[0]])
			return dev.respond(c, r)
		})
	}}))
	must(t, err)
	return d
}

func wantLatencies(t *testing.T, got lun.Latency, want map[time.Duration]uint64) {
	t.Helper()
	var sum time.Duration
	for took, n := range want {
		sum += took * time.Duration(n)
	}
	if !maps.Equal(got.Counts, want) || got.Seconds != sum.Seconds() {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLatencyLeavesOutIdleTimeAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := openSlow(t, dev)
		for range 2 {
			must(t, d.write(0, ramp(512)))
			time.Sleep(time.Second)
			_, err := d.read(0, 512)
			must(t, err)
			time.Sleep(time.Second)
		}
		must(t, d.flush())
		dev.script(0x88, answer{Sense: scsi.Sense{Key: 3, Code: 0x1100}})
		if _, err := d.read(0, 512); err == nil {
			t.Fatal("the read succeeded")
		}
		got := d.Timing()
		wantLatencies(t, got.Read, map[time.Duration]uint64{readTime: 2})
		wantLatencies(t, got.Write, map[time.Duration]uint64{writeTime: 2})
		if n := got.Flush.Counts[time.Microsecond]; n != 1 {
			t.Errorf("the flushes took %v", got.Flush)
		}
	})
}

func TestPendingTimeGrowsWhileRequestsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openSlow(t, newDevice())
		wantPending := func(want time.Duration) {
			t.Helper()
			if got := d.Timing().PendingSeconds; math.Abs(got-want.Seconds()) > 1e-9 {
				t.Errorf("pending for %v s, want %v", got, want)
			}
		}
		done := make(result, 2)
		for range 2 {
			d.Submit(&block.Request{Op: block.OpRead, Size: 512, Buf: ramp(512), Owner: done})
		}
		d.Kick()
		time.Sleep(readTime / 2)
		wantPending(readTime)
		time.Sleep(time.Second)
		wantPending(3 * readTime)
		wantLatencies(t, d.Timing().Read, map[time.Duration]uint64{readTime: 1, 2 * readTime: 1})
	})
}

func TestEveryBadBlockOfACommandIsCounted(t *testing.T) {
	refusal := answer{Sense: scsi.Sense{Key: 0xb, Code: 0x1001, HasInfo: true, Info: 1}}
	for name, tc := range map[string]struct {
		damaged  []uint64
		refusals []answer
		want     uint64
	}{
		"found by us":              {[]uint64{1, 2, 5}, nil, 3},
		"found by the target":      {[]uint64{1, 2, 5}, []answer{refusal}, 3},
		"known only to the target": {nil, []answer{refusal}, 1},
	} {
		dev := newDevice()
		d := open(t, dev)
		must(t, d.write(0, ramp(6*512))) // the last two blocks stay unchecked
		for _, lba := range tc.damaged {
			dev.set(func() { dev.block(lba)[0] ^= 1 })
		}
		dev.script(0x88, tc.refusals...)
		_, err := d.read(0, 8*512)
		if s := d.Stats(); err == nil || s.PIErrors != 1 || s.PIBlocksFailed != tc.want {
			t.Errorf("%s: error %v, stats %+v", name, err, s)
		}
	}
}
