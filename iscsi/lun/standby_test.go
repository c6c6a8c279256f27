package lun_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

var cannotCommunicate = answer{Sense: scsi.Sense{Key: 2, Code: 0x0800}}

func TestPathThatCannotServeGivesWayToAnyThatIsReady(t *testing.T) {
	for _, spread := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			dev.groups = []byte{0, 0, 1}
			f := newFabric(dev, "1", "2", "3")
			d := f.open(t, func(c *lun.Config) { c.Spread = spread })
			writes(t, d, 2)
			f.ports[0].always(cannotCommunicate, 0x88, 0x35)
			f.ports[1].always(cannotCommunicate, 0x88, 0x35)
			within(t, 2*time.Second, d.start(block.Request{Op: block.OpRead, Buf: make([]byte, 512)}))
			must(t, d.flush())
			time.Sleep(30 * time.Second)
			wantPaths(t, d, "ready ready active")

			f.ports[0].setIntercept(nil)
			time.Sleep(time.Minute)
			if state := d.Paths()[0].State; state != lun.PathActive {
				t.Errorf("spread %v: the mended path is %v", spread, state)
			}
		})
	}
}

func TestCommandThatEveryPathRefusesFailsAlone(t *testing.T) {
	for _, spread := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2")
			d := f.open(t, func(c *lun.Config) { c.Spread = spread })
			for _, p := range f.ports {
				p.always(cannotCommunicate, 0x88)
			}
			if _, err := d.read(0, 512); !errors.Is(err, cannotCommunicate.Sense) {
				t.Errorf("spread %v: the read gave %v", spread, err)
			}
			within(t, time.Second, d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)}))
		})
	}
}

func TestPathInTransitionGivesWayToOneThatIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{0, 1}
		f := newFabric(dev, "1", "2")
		d := f.open(t)
		writes(t, d, 1)
		f.ports[0].always(answer{Sense: scsi.Sense{Key: 2, Code: 0x040a}}, 0x00, 0x8a, 0x35, 0xa3)
		within(t, time.Second, d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)}))
		wantPaths(t, d, "standby active")
	})
}

// takeTransitions gives the LUN explicit ALUA, laid out from SPC-4, 6.6.2 and 6.45. It counts the requests.
func (f *fabric) takeTransitions(t *testing.T, grant bool) *atomic.Int64 {
	asked := new(atomic.Int64)
	for i, p := range f.ports {
		dev := p.dev
		p.setIntercept(func(r *request) (answer, bool) {
			switch {
			case r.CDB[0] == 0x12 && r.CDB[1] == 0:
				a := dev.answer(r, byte(i+1))
				a.Data[5] |= 0x20
				return a, true
			case r.CDB[0] != 0xa4:
				return answer{}, false
			}
			if list := r.Fetch(); !bytes.Equal(r.CDB[:12], []byte{0xa4, 0x0a, 9: 8, 11: 0}) || !bytes.Equal(list, []byte{7: byte(i + 1)}) {
				t.Errorf("port %d got the CDB % x with the list % x", i+1, r.CDB, list)
			}
			if asked.Add(1); !grant {
				return answer{Sense: scsi.Sense{Key: 4, Code: 0x670a}}, true
			}
			dev.set(func() { dev.groups = bytes.Repeat([]byte{2}, len(dev.groups)); dev.groups[i] = 0 })
			return answer{}, true
		})
	}
	return asked
}

func standbyFabric(groups ...byte) *fabric {
	dev := newDevice()
	dev.groups = groups
	return newFabric(dev, []string{"1", "2"}[:len(groups)]...)
}

func TestOnlySurvivingPortIsAskedToLeaveStandby(t *testing.T) {
	for _, spread := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(0, 2)
			asked := f.takeTransitions(t, true)
			d := f.open(t, func(c *lun.Config) { c.Spread = spread })
			f.ports[0].setDown(true)
			time.Sleep(time.Second)
			f.ports[0].setDown(false)
			if writes(t, d, 1); asked.Load() > 0 {
				t.Error("a second without the active port moved the LUN")
			}
			f.ports[0].setDown(true)
			within(t, 3*time.Second, d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)}))
			f.ports[0].setDown(false)
			time.Sleep(2 * time.Minute)
			if wantPaths(t, d, "standby active"); asked.Load() != 1 || !d.sawEvent(lun.EventPathActivated, "") {
				t.Errorf("%d requests", asked.Load())
			}
		})
	}
}

func TestLoginAsksForATransitionOnlyIfNoPortIsActive(t *testing.T) {
	for groups, want := range map[string]int64{"\x02\x00": 0, "\x02\x02": 1, "\x02": 1} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric([]byte(groups)...)
			asked := f.takeTransitions(t, true)
			if writes(t, f.open(t), 1); asked.Load() != want {
				t.Errorf("states %q: %d requests", groups, asked.Load())
			}
		})
	}
}

func TestOnlookerLeavesAPortInStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := standbyFabric(2)
		asked, cfg := f.takeTransitions(t, true), f.config()
		cfg.NoTransition = true
		if _, err := tryOpen(t, cfg); err == nil || asked.Load() > 0 {
			t.Errorf("after %d requests the login gave %v", asked.Load(), err)
		}
	})
}

func TestRefusedTransitionIsNamedAtLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := standbyFabric(2)
		f.takeTransitions(t, false)
		if _, err := tryOpen(t, f.config()); err == nil || !strings.Contains(err.Error(), "standby") || !strings.Contains(err.Error(), "become active") {
			t.Errorf("the login gave %v", err)
		}
	})
}

func TestAnotherVolumeIsNeverAskedForATransition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := standbyFabric(0)
		asked, dev := f.takeTransitions(t, true), f.ports[0].dev
		d := f.open(t)
		dev.set(func() { dev.groups, dev.naa = []byte{2}, 2 })
		if err := d.write(0, ramp(512)); err == nil || asked.Load() > 0 {
			t.Errorf("%d requests, and the write gave %v", asked.Load(), err)
		}
	})
}

func TestPassivePortIsNotHammeredWithLogins(t *testing.T) {
	const minute = 60 / 5 // logins at most
	for name, c := range map[string]struct {
		paths int
		turn  func(*testing.T, *fabric, *port)
	}{
		"only path in standby": {1, func(_ *testing.T, _ *fabric, p *port) { p.dev.set(func() { p.dev.groups[0] = 2 }) }},
		"not ready without ALUA": {2, func(_ *testing.T, f *fabric, p *port) {
			f.ports[0].setDown(true)
			p.always(answer{Sense: scsi.Sense{Key: 2, Code: 0x0403}}, 0x00, 0x8a)
		}},
		"refuses the transition": {2, func(t *testing.T, f *fabric, p *port) {
			f.takeTransitions(t, false)
			p.dev.set(func() { p.dev.groups[1] = 2 })
			f.ports[0].setDown(true)
		}},
		"hides the LUN": {2, func(_ *testing.T, _ *fabric, p *port) {
			p.always(answer{Sense: scsi.Sense{Key: 5, Code: 0x2500}}, 0x00, 0x12)
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(make([]byte, c.paths)...)
			d, passive := f.open(t), f.ports[c.paths-1]
			c.turn(t, f, passive)
			passive.setDown(false)
			d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
			time.Sleep(20 * time.Second)
			passive.takeLogins()
			time.Sleep(time.Minute)
			if n := passive.takeLogins(); n > minute {
				t.Errorf("%s: %d logins in a minute", name, n)
			}
		})
	}
}

func TestIOGoesOnSoonAfterAPassivePortBecomesActive(t *testing.T) {
	for paths := 1; paths <= 2; paths++ {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(make([]byte, paths)...)
			d, dev := f.open(t), f.ports[0].dev
			dev.set(func() { dev.groups = bytes.Repeat([]byte{2}, paths) })
			done := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
			time.Sleep(21 * time.Second)
			wantPaths(t, d, strings.TrimSpace(strings.Repeat("standby ", paths)))
			dev.set(func() { dev.groups[paths-1] = 0 })
			within(t, time.Second, done)
		})
	}
}

// dm-multipath fails such a path, whatever its checker says, and activates the next group.
func TestStandbyPortTakesOverFromOneThatOnlyLooksReady(t *testing.T) {
	refuse := func(a answer, opcodes ...byte) func(*port) {
		return func(p *port) {
			was := p.intercept
			p.setIntercept(func(r *request) (answer, bool) {
				if slices.Contains(opcodes, r.CDB[0]) {
					return a, true
				}
				return was(r)
			})
		}
	}
	for name, c := range map[string]struct {
		fault func(*port)
		limit time.Duration
	}{
		"cannot serve":           {refuse(cannotCommunicate, 0x8a), time.Second},
		"wants a new login":      {refuse(answer{Sense: scsi.Sense{Key: 2, Code: 0x0403}}, 0x8a), 2 * time.Second},
		"stays in transitioning": {refuse(answer{Sense: scsi.Sense{Key: 2, Code: 0x040a}}, 0x00, 0x8a), 62 * time.Second},
		"fails a link's probe": {func(p *port) {
			refuse(cannotCommunicate, 0x25, 0x9e)(p)
			p.setDown(false)
		}, 3 * time.Second},
	} {
		for _, spread := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := standbyFabric(0, 2)
					asked := f.takeTransitions(t, true)
					d := f.open(t, func(c *lun.Config) { c.Spread = spread })
					c.fault(f.ports[0])
					within(t, c.limit, d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)}))
					if wantPaths(t, d, "standby active"); asked.Load() != 1 {
						t.Errorf("%d requests", asked.Load())
					}
				})
			})
		}
	}
}

func TestTheLUNIsNotMovedToAndFroForAFaultOfItsOwn(t *testing.T) {
	for _, grant := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(0, 2)
			asked, dev := f.takeTransitions(t, grant), f.ports[0].dev
			d := f.open(t)
			dev.script(0x8a, cannotCommunicate, answer{Sense: scsi.Sense{Key: 2, Code: 0x040b}})
			if writes(t, d, 1); asked.Load() > 0 {
				t.Error("a refusal that passed has moved the LUN")
			}
			dev.script(0x88, slices.Repeat([]answer{cannotCommunicate}, 1000)...)
			for range 5 {
				if _, err := d.read(0, 512); !errors.Is(err, cannotCommunicate.Sense) {
					t.Errorf("the read gave %v", err)
				}
				time.Sleep(6 * time.Second)
			}
			if writes(t, d, 1); asked.Load() > 2 {
				t.Errorf("%d requests", asked.Load())
			}
		})
	}
}

func TestAHostThatIsKeptOutDoesNotMoveTheLUN(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := standbyFabric(0, 2)
		asked := f.takeTransitions(t, true)
		f.open(t)
		f.ports[0].always(conflict, 0x25, 0x9e)
		f.ports[0].setDown(false)
		if time.Sleep(10 * time.Second); asked.Load() > 0 {
			t.Errorf("%d requests", asked.Load())
		}
	})
}

// On such a port, SCST's INQUIRY says that no device is connected (scst_vdisk.c, scst_tg.c).
func TestUnavailablePortIsNotTakenForOneWithoutTheLUN(t *testing.T) {
	for code, want := range map[scsi.Code]error{0x040c: nil, 0x2500: lun.ErrNoLUN} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(3)
			asked, p := f.takeTransitions(t, true), f.ports[0]
			was := p.intercept
			p.setIntercept(func(r *request) (answer, bool) {
				switch op := r.CDB[0]; {
				case asked.Load() > 0, op == 0xa0, op == 0xa3, op == 0xa4:
					return was(r)
				case op != 0x12:
					return answer{Sense: scsi.Sense{Key: 2, Code: code}}, true
				}
				a, ok := was(r)
				if !ok {
					a = p.dev.answer(r, 1)
				}
				if len(a.Data) > 0 {
					a.Data[0] = 0x20
				}
				return a, true
			})
			if _, err := tryOpen(t, f.config()); !errors.Is(err, want) {
				t.Errorf("with %v the login gave %v", code, err)
			}
		})
	}
}
