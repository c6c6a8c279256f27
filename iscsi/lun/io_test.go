package lun_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func opcodes(cdbs [][]byte) (ops []byte) {
	for _, cdb := range cdbs {
		ops = append(ops, cdb[0])
	}
	return ops
}

func TestRequestIsSplitToTheTargetsLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		stated uint32
		typ    pi.Type
		want   []uint32
	}{
		"a stated limit":              {600, pi.Type1, []uint32{512, 512, 76}},
		"no limit, tuples count":      {0, pi.Type1, []uint32{512, 512, 76}},
		"no limit":                    {0, pi.None, []uint32{1024, 76}},
		"a limit above what we carry": {1 << 30, pi.Type1, []uint32{1024, 76}},
	} {
		dev := newDevice()
		dev.maxBlocks, dev.piType = tc.stated, tc.typ
		d := open(t, dev)
		data := ramp(1100 * 512)
		be.PutUint64(data[len(data)-8:], 12345)
		must(t, d.write(4096, data))
		var got []uint32
		for _, cdb := range dev.commands() {
			got = append(got, be.Uint32(cdb[10:]))
		}
		if back, err := d.read(4096, len(data)); !slices.Equal(got, tc.want) || err != nil || !bytes.Equal(back, data) {
			t.Errorf("%s: parts of %v blocks, read error %v", name, got, err)
		}
	}
}

func TestLargestRequestAlwaysFits(t *testing.T) {
	d := open(t, newDevice())
	buf, err := d.Borrow(t.Context(), block.MaxPayload)
	must(t, err)
	d.Return(buf)
}

func TestFUAReachesTheTarget(t *testing.T) {
	dev := newDevice()
	must(t, <-open(t, dev).start(block.Request{Op: block.OpWrite, FUA: true, Buf: ramp(512)}))
	if cdbs := dev.commands(); len(cdbs) != 1 || cdbs[0][1]&0x08 == 0 {
		t.Errorf("sent % x", cdbs)
	}
	dev.set(func() { dev.modeByte = 0 })
	must(t, <-open(t, dev).start(block.Request{Op: block.OpWrite, FUA: true, Buf: ramp(1 << 20)}))
	if cdbs := dev.commands(); !bytes.Equal(opcodes(cdbs), []byte{0x8a, 0x8a, 0x35}) || cdbs[0][1]&0x08 != 0 {
		t.Errorf("without DPOFUA, sent % x", cdbs)
	}
}

func TestFlushThatTheTargetCannotDoFailsIfItHasACache(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	if dev.script(0x35, badOpcode); d.flush() == nil {
		t.Error("the flush succeeded")
	}
}

func TestPowerOnWithUnflushedWritesFailsTheNextFlush(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	must(t, d.write(0, ramp(512)))
	must(t, d.flush())
	must(t, <-d.start(block.Request{Op: block.OpWrite, FUA: true, Buf: ramp(512)}))
	dev.script(0x35, poweredOn)
	must(t, d.flush()) // nothing was at risk

	must(t, d.write(0, ramp(512)))
	dev.script(0x88, poweredOn)
	_, err := d.read(0, 512)
	must(t, err)
	if err := d.flush(); err == nil || !strings.Contains(err.Error(), "powered on") {
		t.Errorf("flush error = %v", err)
	}
	must(t, d.flush())
}

func TestCommandIsRepeatedWhileTheTargetSaysLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, answer{Sense: scsi.Sense{Key: 6, Code: 0x3f0e}}, answer{Status: 0x08}, answer{Status: 0x28},
			notYet, answer{Status: 0x40}, answer{Sense: scsi.Sense{Key: 0xb, Code: 0x4705}})
		must(t, d.write(0, ramp(512)))
		if got := d.Stats().Retries; got != 6 {
			t.Errorf("%d retries, want 6", got)
		}
	})
}

func TestLaterDoesNotLastForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, slices.Repeat([]answer{poweredOn}, 1000)...)
		start := time.Now()
		if err := d.write(0, ramp(512)); err == nil || time.Since(start) > 3*time.Minute {
			t.Errorf("after %v, error %v", time.Since(start), err)
		}
	})
}

func TestFailureIsReportedInPlainWords(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	dev.script(0x8a, answer{Sense: scsi.Sense{Key: 7, Code: 0x2707}})
	err := d.write(8*512, ramp(512))
	if e := <-d.events; !errors.Is(err, block.ErrNoSpace) || e.Kind != lun.EventCommandFailed || !strings.Contains(e.Err.Error(), "write 1 blocks at LBA 8") {
		t.Errorf("error %v, event %v", err, e)
	}
}

func TestSuccessWithoutAllTheDataFailsTheRead(t *testing.T) {
	for _, typ := range []pi.Type{pi.None, pi.Type1} {
		wire := bytes.Repeat([]byte{0xff}, 2*520)
		for name, a := range map[string]answer{
			"no data":   {},
			"short":     {Data: wire[:1023]},
			"underflow": {Data: wire, Residual: 8},
			"overflow":  {Data: wire, Residual: -8},
		} {
			dev := newDevice()
			dev.piType = typ
			d := open(t, dev)
			dev.script(0x88, a)
			if _, err := d.read(0, 1024); err == nil {
				t.Errorf("type %d, %s: the read succeeded", typ, name)
			}
		}
	}
}

func TestRequestThatBreaksTheGeometryNeverLeaves(t *testing.T) {
	dev := newDevice()
	dev.modeByte |= 0x80
	d := open(t, dev)
	if err := d.write(0, ramp(512)); !errors.Is(err, block.ErrReadOnly) || !d.Geometry().ReadOnly {
		t.Errorf("write error = %v", err)
	}
	for _, bad := range [][2]int{{-512, 512}, {1, 512}, {0, 100}, {0, 0}, {512 << 20, 512}} {
		if _, err := d.read(int64(bad[0]), bad[1]); err == nil {
			t.Errorf("read %v succeeded", bad)
		}
	}
	if cdbs := dev.commands(); len(cdbs) > 0 {
		t.Errorf("sent % x", cdbs)
	}
}

func TestLostConnectionFailsIOAndHangsNothing(t *testing.T) {
	dev := newDevice()
	d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		c.AcceptLogin()
		c.Run(func(r *request) bool { return r.CDB[0] != 0x88 && dev.respond(c, r) })
	}}))
	must(t, err)
	for range 2 {
		if _, err := d.read(0, 4<<20); !errors.Is(err, iscsitest.ErrHungUp) {
			t.Errorf("read error = %v", err)
		}
	}
	if e := <-d.events; e.Kind != lun.EventConnectionLost {
		t.Errorf("event %v", e)
	}
}

func TestDeferredErrorFailsTheNextFlushAndNotTheCommandThatBroughtIt(t *testing.T) {
	for key, lost := range map[scsi.SenseKey]bool{scsi.KeyMediumError: true, scsi.KeyAbortedCommand: true, scsi.KeyRecoveredError: false} {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x88, answer{Sense: scsi.Sense{Key: key, Code: scsi.CodeGuardCheck, Deferred: true}})
		_, err := d.read(0, 512)
		must(t, err)
		if err := d.flush(); (err != nil) != lost {
			t.Errorf("after a deferred %v, flush error = %v", key, err)
		}
	}
}

func TestFullTaskSetLowersTheDepthAndStarvesNoCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const room, requests = 4, 100
		dev := newDevice()
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			c.AcceptLogin()
			var held []*request
			c.Run(func(r *request) bool {
				switch {
				case r.CDB[0] != 0x88:
					dev.respond(c, r)
				case len(held) == room:
					c.Respond(r, answer{Status: scsi.StatusTaskSetFull})
				default:
					held = append(held, r)
				}
				for synctest.Wait(); len(held) > 0 && c.Backlog() == 0; held = held[1:] {
					dev.respond(c, held[0])
				}
				return true
			})
		}}))
		must(t, err)
		start, done := time.Now(), make(result, requests)
		for range requests {
			d.Submit(&block.Request{Size: 512, Buf: ramp(512), Owner: done})
		}
		d.Kick()
		for range requests {
			must(t, <-done)
		}
		if got := d.Stats().Retries; got > requests-room || time.Since(start) > 0 {
			t.Errorf("%d retries, and %v of pauses", got, time.Since(start))
		}
	})
}

func TestFlushMayTakeLongerThanOtherCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			c.AcceptLogin()
			c.Run(func(r *request) bool {
				for start := time.Now(); r.CDB[0] == 0x35 && time.Since(start) < 100*time.Second; {
					ping := c.Next()
					if ping == nil {
						return false
					}
					c.Acknowledge(ping)
				}
				return dev.respond(c, r)
			})
		}}))
		must(t, err)
		must(t, d.flush())
	})
}

// The Linux target hangs up on a write whose data takes more than 3 s to follow.
func TestWritesInFlightFollowTheSpeedOfTheLink(t *testing.T) {
	for perCommand, want := range map[time.Duration][2]int{500 * time.Millisecond: {1, 5}, time.Millisecond: {16, 32}} {
		synctest.Test(t, func(t *testing.T) {
			dev, deepest := newDevice(), 0
			dev.piType = pi.None
			d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
				c.AcceptLogin()
				c.Run(func(r *request) bool {
					if r.CDB[0] != 0x8a {
						return dev.respond(c, r)
					}
					time.Sleep(perCommand)
					deepest = max(deepest, 1+c.Backlog())
					c.Respond(r, answer{})
					return true
				})
			}}))
			must(t, err)
			must(t, d.write(0, make([]byte, block.MaxPayload)))
			if deepest < want[0] || deepest > want[1] {
				t.Errorf("at %v each, up to %d writes were in flight", perCommand, deepest)
			}
		})
	}
}
