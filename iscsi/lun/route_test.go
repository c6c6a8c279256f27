package lun_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

// withSerial makes p report another serial number than the device's.
func (p *port) withSerial(serial string) {
	p.setIntercept(func(r *request) (answer, bool) {
		return page(0x80, []byte(serial)...), r.CDB[0] == 0x12 && r.CDB[1] == 1 && r.CDB[2] == 0x80
	})
}

func TestSerialNumberMayDifferBetweenPaths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		f.ports[1].withSerial("B")
		d := f.open(t)
		wantPaths(t, d, "active ready")
		f.ports[0].setDown(true)
		writes(t, d, 1)
		_, err := d.Rescan(t.Context())
		must(t, err)

		cfg := f.config()
		cfg.Resume = new(d.Info())
		must(t, d.Close(t.Context()))
		d, err = tryOpen(t, cfg)
		if must(t, err); d.Info().Serial != "S1" {
			t.Errorf("after a takeover the serial number is %q", d.Info().Serial)
		}

		f.ports[1].withSerial("C")
		f.ports[1].setDown(false)
		if d.write(0, ramp(512)) == nil {
			t.Error("a path changed its own serial number, and got I/O")
		}
	})
}

func TestAnotherSerialNumberIsForeignUnlessAllElseVouchesForThePath(t *testing.T) {
	t10 := page(0x83, 2, 1, 0, 9, 'V', 'E', 'N', 'D', 'O', 'R', ' ', ' ', '1')
	for name, change := range map[string]func(first, other *device){
		"stock designator": func(first, other *device) { first.likeTGT, other.likeTGT = true, true },
		"T10 designator": func(first, other *device) {
			first.intercept = func(r *request) (answer, bool) { return t10, r.CDB[0] == 0x12 && r.CDB[2] == 0x83 }
			other.intercept = first.intercept
		},
		"size":    func(_, other *device) { other.blocks++ },
		"PI type": func(_, other *device) { other.piType = pi.Type3 },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2")
			f.ports[1].dev = newDevice()
			f.ports[1].withSerial("B")
			change(f.ports[0].dev, f.ports[1].dev)
			f.ports[1].setDown(true)
			d := f.open(t)
			f.ports[0].setDown(true) // so that no other path can confirm the size
			time.Sleep(time.Second)
			f.ports[1].setDown(false)
			if d.write(0, ramp(512)) == nil || strings.Contains(f.take(), "p2") {
				t.Errorf("%s: the other path was used", name)
			}
			wantPaths(t, d, "down foreign")
			cfg := f.config()
			cfg.Resume = new(d.Info())
			if _, err := tryOpen(t, cfg); !errors.Is(err, lun.ErrDifferentLUN) {
				t.Errorf("%s: a takeover gave %v", name, err)
			}
		})
	}
}

func TestRouteHasItsOwnLUNAndItsOwnPortalGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newDevice()
		other.luns = []uint16{7}
		f := newFabric(newDevice(), "1", "1")
		f.ports[1].dev = other
		d := f.open(t, func(c *lun.Config) {
			c.Paths[1] = lun.Route{Dialer: c.Paths[1], Name: "b", TargetName: "iqn.2026-01.test:b", LUN: 7}
		})
		done := stuckOn(d, f.ports[0])
		f.ports[0].setDown(true)
		must(t, <-done)
		f.want(t, "p2 login 0, p2 function 5, p2 write") // the same tag, of another target
		if got := fmt.Sprint(d.Info().Portal, " ", d.Info().Address); got != "b 7" {
			t.Errorf("the I/O goes to %s", got)
		}
	})
}

// Two local ports reach one portal, which sends each to a portal of its own.
func TestEachRouteRemembersItsOwnMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		var strayed, redirects atomic.Int64
		d := f.open(t, func(c *lun.Config) {
			c.Session.Moves = new(iscsi.Moves)
			for i, p := range f.ports {
				portal := &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
					switch c.Portal {
					case "portal":
						redirects.Add(1)
						c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginMovedPermanently}, []byte("TargetAddress="+p.name+"\x00"))
					case p.name + ":3260":
						p.serve(c)
					default:
						strayed.Add(1)
					}
				}}
				c.Paths[i] = lun.Route{Dialer: portal, Name: p.name, TargetName: c.Session.TargetName, LUN: c.LUN, Moves: new(iscsi.Moves)}
			}
		})
		for _, p := range f.ports {
			p.setDown(false) // which cuts its connections
			time.Sleep(10 * time.Second)
		}
		if wantPaths(t, d, "active ready"); strayed.Load() > 0 || redirects.Load() != 2 {
			t.Errorf("%d logins went where the other path was sent, and %d were redirected", strayed.Load(), redirects.Load())
		}
	})
}

func TestSilentPathIsLeftWithoutPings(t *testing.T) {
	for _, spread := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2")
			var silent atomic.Bool
			d := f.open(t, func(c *lun.Config) {
				c.Spread, c.Session.NoPing = spread, true
				c.Paths[0] = &iscsitest.Portal{Name: "p1", Serve: func(c *iscsitest.Conn) {
					if !silent.Load() && c.AcceptLogin(pdu.Pair{Key: "TargetPortalGroupTag", Value: "1"}) {
						for r := c.Next(); r != nil && !silent.Load(); r = c.Next() {
							if r.Opcode() == pdu.OpCommand {
								f.ports[0].dev.respond(c, r)
							} else {
								c.Acknowledge(r)
							}
						}
					}
					<-c.Closed()
				}}
			})
			silent.Store(true)
			start := time.Now()
			for range 2 {
				must(t, d.write(0, ramp(512)))
			}
			if took := time.Since(start); took < 105*time.Second || took > 112*time.Second {
				t.Errorf("spread %v: the writes took %v", spread, took)
			}
		})
	}
}
