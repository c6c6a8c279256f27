package lun_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func onSharedLUN(t *testing.T, test func(*testing.T, *sharedLUN)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newSharedLUN()) })
}

func onePath(c *lun.Config)  { c.Paths = c.Paths[:1] }
func oneQueue(c *lun.Config) { c.Queues = 1 }

func wantFenced(t *testing.T, d *disk) {
	t.Helper()
	for range 4 {
		if err := d.write(0, make([]byte, 32<<10)); !errors.Is(err, block.ErrReservation) {
			t.Fatalf("a write gave %v", err)
		}
	}
}

func TestEverySessionGetsTheKey(t *testing.T) {
	for _, kind := range []scsi.ReservationType{5, 6, 7, 8} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t)
			d.hold(t, kind)
			s.wantWriters(t, d, "p1/0 p1/1")
			s.setDown("p1", true)
			s.wantWriters(t, d, "p2/0 p2/1")
		})
	}
}

func TestTheHoldersSessionAloneCarriesIOAndTheReservationFollowsIt(t *testing.T) {
	for kind, name := range map[scsi.ReservationType]string{1: "1", 3: "3"} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t)
			d.hold(t, kind)
			s.wantWriters(t, d, "p1/0")
			s.before = func(string, scsi.ReserveOut) bool {
				if s.kind != kind {
					t.Error("the LUN was free for a moment")
				}
				return false
			}
			s.setDown("p1", true)
			s.wantWriters(t, d, "p2/0")
			s.want(t, "p2/0=a p2/1=a, "+name+" by p2/0")
			s.setDown("p1", false)
			time.Sleep(2 * time.Minute)
			s.wantWriters(t, d, "p1/0")
			s.set(func() { s.before = nil })
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRelease, Type: kind, Key: 0xa}))
			s.wantWriters(t, d, "p1/0 p1/1")
		})
	}
}

func TestSpreadPathsShareTheKeyUnlessOneHoldsTheLUN(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		const all = "p1/0 p1/1 p2/16 p2/17"
		d := s.open(t, func(c *lun.Config) { c.Spread = true })
		d.hold(t, 5)
		s.wantWriters(t, d, all)
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: 1, Key: 0xa, ActionKey: 0xa}))
		s.wantWriters(t, d, "p1/0")
		s.setDown("p1", true)
		s.wantWriters(t, d, "p2/16")
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: 5, Key: 0xa, ActionKey: 0xa}))
		s.setDown("p1", false)
		time.Sleep(2 * time.Minute)
		s.wantWriters(t, d, all)
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegisterAndIgnore}))
		s.want(t, "")
	})
}

func TestSpreadPathsAreFlushedBeforeAReservationShutsThemOut(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t, spreading, oneQueue)
		writes(t, d, 2)
		s.set(func() { s.flushTime = time.Millisecond })
		d.hold(t, 1)
		must(t, d.flush())
		s.set(func() {
			if len(s.unflushed) > 0 {
				t.Errorf("the flush left out %v", s.unflushed)
			}
		})
	})
}

func TestReserveWaitsForTheWritesOfOtherSessions(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t)
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa}))
		s.set(func() { s.writeTime = time.Second })
		write := block.Request{Op: block.OpWrite, Buf: make([]byte, 32<<10)}
		first, second := d.start(write), d.start(write)
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionReserve, Type: 1, Key: 0xa}))
		must(t, errors.Join(<-first, <-second))
	})
}

func TestAKeyThatDiesWithItsSessionIsRegisteredAgain(t *testing.T) {
	for kind, want := range map[scsi.ReservationType]string{1: "p1/0=a, 1 by p1/0", 5: "p1/0=a p1/0=a, 5 by p1/0"} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			s.bySession = true
			d := s.open(t, onePath, oneQueue)
			d.hold(t, kind)
			s.setDown("p1", false)
			s.wantWriters(t, d, "p1/0")
			s.want(t, want)
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegisterAndIgnore}))
			s.want(t, "")
		})
	}
}

func TestAPreemptedHostStaysFencedAfterAFailover(t *testing.T) {
	for _, kind := range []scsi.ReservationType{1, 5} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t)
			d.hold(t, kind)
			s.set(s.fence)
			s.setDown("p1", true)
			wantFenced(t, d)
			s.want(t, "other=b, 5 by other")
			told := 0
			for len(d.events) > 0 {
				if e := <-d.events; e.Kind == lun.EventKeyLost {
					told++
				}
			}
			if r := d.Info().Registration; told != 1 || r != (lun.Registration{}) {
				t.Errorf("%d events told of it, and Info has %+v", told, r)
			}
		})
	}
}

func TestAKeyThatWasSeenGoneIsNotTakenUpAgain(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t)
		d.hold(t, 5)
		s.set(func() {
			s.fence()
			clear(s.attention) // on LIO, a watcher's session may take it
		})
		wantFenced(t, d)
		time.Sleep(time.Second)
		s.set(func() { s.keys[otherHost] = 0xa })
		s.setDown("p1", true)
		wantFenced(t, d)
		s.want(t, "other=a, 5 by other")
	})
}

func TestAPreemptJustBeforeOurRegisterIsNotUndone(t *testing.T) {
	for _, loseAnswer := range []bool{false, true} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t, oneQueue)
			d.hold(t, 5)
			s.set(func() {
				s.before = func(_ string, out scsi.ReserveOut) bool {
					if out.Action != scsi.ActionRegisterAndIgnore {
						return false
					}
					s.before = nil
					s.fence()
					return loseAnswer
				}
			})
			s.setDown("p1", true)
			time.Sleep(time.Second)
			s.setDown("p2", false)
			wantFenced(t, d)
			s.want(t, "other=b, 5 by other")
		})
	}
}

func TestOtherHostsMayRegisterWhileWeDo(t *testing.T) {
	for _, loseAnswer := range []bool{false, true} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t, oneQueue)
			d.hold(t, 5)
			s.set(func() {
				s.before = func(_ string, out scsi.ReserveOut) bool {
					s.reserveOut(otherHost, scsi.ReserveOut{Action: 6, ActionKey: 0xb})
					return loseAnswer && out.Action == scsi.ActionRegisterAndIgnore
				}
			})
			s.setDown("p1", true)
			time.Sleep(time.Second)
			s.setDown("p2", false)
			s.wantWriters(t, d, "p2/0")
		})
	}
}

func TestCommandsReachAPathThatIsDown(t *testing.T) {
	const unchanged = "other=b p1/0=a p1/1=a p2/0=a p2/1=a, 5 by p1/0"
	for name, tc := range map[string]struct {
		out      scsi.ReserveOut
		conflict bool
		want     string
	}{
		"unregister":           {scsi.ReserveOut{Action: scsi.ActionRegister, Key: 0xa}, false, "other=b"},
		"unregister any":       {scsi.ReserveOut{Action: scsi.ActionRegisterAndIgnore}, false, "other=b"},
		"change the key":       {scsi.ReserveOut{Action: scsi.ActionRegister, Key: 0xa, ActionKey: 0xc}, false, "other=b p2/0=c p2/1=c, 5 by p2/0"},
		"release":              {scsi.ReserveOut{Action: scsi.ActionRelease, Type: 5, Key: 0xa}, false, "other=b p2/0=a p2/1=a"},
		"reserve again":        {scsi.ReserveOut{Action: scsi.ActionReserve, Type: 5, Key: 0xa}, false, "other=b p2/0=a p2/1=a, 5 by p2/0"},
		"change the type":      {scsi.ReserveOut{Action: scsi.ActionPreempt, Type: 6, Key: 0xa, ActionKey: 0xa}, false, "other=b p2/0=a p2/1=a, 6 by p2/0"},
		"clear":                {scsi.ReserveOut{Action: scsi.ActionClear, Key: 0xa}, false, ""},
		"unregister wrong key": {scsi.ReserveOut{Action: scsi.ActionRegister, Key: 0xb}, true, unchanged},
		"change wrong key":     {scsi.ReserveOut{Action: scsi.ActionRegister, Key: 0xb, ActionKey: 0xc}, true, unchanged},
		"release wrong key":    {scsi.ReserveOut{Action: scsi.ActionRelease, Type: 5, Key: 0xb}, true, unchanged},
	} {
		t.Run(name, func(t *testing.T) {
			onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
				s.keys[otherHost] = 0xb
				d := s.open(t)
				d.hold(t, 5)
				s.setDown("p1", true)
				s.want(t, unchanged)
				if err := d.reserveOut(t, tc.out); errors.Is(err, iscsi.StatusError(scsi.StatusReservationConflict)) != tc.conflict || (err != nil) != tc.conflict {
					t.Errorf("it gave %v", err)
				}
				s.want(t, tc.want)
				s.wantWriters(t, d, "p2/0 p2/1")
			})
		})
	}
}

func TestAReserveWithoutAKeyIsAConflictAndNoFaultOfThePath(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t)
		if err := d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionReserve, Type: 1, Key: 0xa}); !errors.Is(err, iscsi.StatusError(scsi.StatusReservationConflict)) {
			t.Errorf("it gave %v", err)
		}
		s.wantWriters(t, d, "p1/0 p1/1")
	})
}

func TestAHostWithTheSameKeyKeepsItsReservation(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		s.keys[otherHost], s.holder, s.kind = 0xa, otherHost, 1
		d := s.open(t, onePath)
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa}))
		s.setDown("p1", false)
		s.want(t, "other=a p1/0=a p1/1=a, 1 by other")
		must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegisterAndIgnore}))
		s.want(t, "other=a, 1 by other")
	})
}

func TestACommandWhoseAnswerIsLostStillCounts(t *testing.T) {
	for want, out := range map[string]scsi.ReserveOut{
		"p2/0=c p2/1=c":            {Action: scsi.ActionRegister, Key: 0xa, ActionKey: 0xc},
		"p2/0=a p2/1=a, 1 by p2/0": {Action: scsi.ActionReserve, Type: 1, Key: 0xa},
	} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t)
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa}))
			s.set(func() { s.before = func(from string, got scsi.ReserveOut) bool { return from == "p1/0" && got == out } })
			if d.reserveOut(t, out) == nil {
				t.Error("it succeeded without an answer")
			}
			if time.Sleep(time.Second); out.ActionKey != 0 { // the session that is out of reach may keep the new key
				s.set(func() { delete(s.keys, "p1/0") })
			}
			s.want(t, want)
		})
	}
}

func TestAKeyThatWasRegisteredDespiteAnErrorIsKnown(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		s.cannotStore = true
		d := s.open(t, onePath, oneQueue)
		err := d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegisterAndIgnore, ActionKey: 0xa})
		if r := d.Info().Registration; err == nil || r.Key != 0xa {
			t.Errorf("it gave %v, and Info has %+v", err, r)
		}
	})
}

func TestOurOwnRegisterKeepsAPTPLAndAllTargetPorts(t *testing.T) {
	for _, ours := range []bool{true, false} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t)
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa, Persist: ours, AllTargetPorts: ours}))
			s.set(func() { s.persists = s.persists || !ours }) // another host has asked for it
			s.setDown("p1", true)
			s.want(t, "p1/0=a p1/1=a p2/0=a p2/1=a")
			if !s.persists || s.allPorts != ours {
				t.Errorf("with our flags %v, the last REGISTER had APTPL %v and ALL_TG_PT %v", ours, s.persists, s.allPorts)
			}
		})
	}
}

func TestATakeoverGoesOnWithTheKey(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		s.bySession = true // so that only Resume can tell
		told := make(chan lun.Info, 100)
		d := s.open(t, func(c *lun.Config) { c.Changed = func(i lun.Info) { told <- i } })
		d.hold(t, 1)
		var last lun.Info
		for len(told) > 0 {
			last = <-told
		}
		must(t, d.Close(t.Context()))
		s.setDown("p1", true)
		d = s.open(t, func(c *lun.Config) { c.Resume = &last })
		s.wantWriters(t, d, "p2/0")
	})
}

func TestANewLoginFindsItsOwnKeyAndNoOther(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t, onePath, oneQueue)
		d.hold(t, 3)
		must(t, d.Close(t.Context()))
		s.setDown("p1", true)
		d = s.open(t)
		s.wantWriters(t, d, "p2/0")
		must(t, d.Close(t.Context()))
		s.set(s.fence)
		wantFenced(t, s.open(t))
	})
}

func TestASessionThatCannotHaveTheKeyCarriesNoIO(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		s.room = 1
		d := s.open(t, onePath)
		d.hold(t, 5)
		s.wantWriters(t, d, "p1/0")
		s.setDown("p1", false)
		s.wantWriters(t, d, "p1/0")
	})
}

func TestAChangeBetweenALinksProbeAndItsUseStopsTheIO(t *testing.T) {
	onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
		d := s.open(t, onePath, oneQueue)
		d.hold(t, 5)
		s.set(func() {
			s.before = func(session string, _ scsi.ReserveOut) bool {
				s.before, s.attention[session] = nil, lunsChanged.Sense.Code
				s.dev.set(func() { s.dev.naa = 2 })
				return false
			}
			s.hangUp("p1", true)
		})
		synctest.Wait()
		done := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
		if s.setDown("p1", false); <-done == nil {
			t.Error("another volume was written to")
		}
	})
}

func TestAPreemptIsNotUndoneByARegisterOnAllTargetPorts(t *testing.T) {
	for kind, queues := range map[scsi.ReservationType]int{1: 2, 5: 3} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			s.copiesToOtherPort = true
			d := s.open(t, func(c *lun.Config) { c.Queues = queues })
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa, AllTargetPorts: true}))
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionReserve, Type: kind, Key: 0xa}))
			// After this preempt the key is listed once, and each of the other queues adds two.
			s.set(func() {
				registers := 0
				s.before = func(_ string, out scsi.ReserveOut) bool {
					if out.Action == scsi.ActionRegisterAndIgnore && out.ActionKey != 0 {
						if registers++; registers == queues-1 {
							s.fence()
						}
					}
					return false
				}
			})
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: kind, Key: 0xa, ActionKey: 0xa}))
			s.want(t, "other=b, 5 by other")
			wantFenced(t, d)
		})
	}
}

func TestARegisterOnAllTargetPortsIsNotTakenForAPreempt(t *testing.T) {
	for kind, victim := range map[scsi.ReservationType]uint64{5: 0xa, 7: 0} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			s.copiesToOtherPort = true
			d := s.open(t)
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa, AllTargetPorts: true}))
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionReserve, Type: kind, Key: 0xa}))
			must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: kind, Key: 0xa, ActionKey: victim}))
			s.wantWriters(t, d, "p1/0 p1/1")
		})
	}
}

func TestATakeoverJudgesARegisterThatWasNotChecked(t *testing.T) {
	for _, preempted := range []bool{false, true} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			var told atomic.Pointer[lun.Info]
			var atCrash *lun.Info
			d := s.open(t, oneQueue, func(c *lun.Config) { c.Changed = func(i lun.Info) { told.Store(&i) } })
			d.hold(t, 5)
			s.set(func() {
				s.before = func(_ string, out scsi.ReserveOut) bool {
					if out.Action != scsi.ActionRegisterAndIgnore {
						return false
					}
					if s.before, atCrash = nil, told.Load(); preempted {
						s.fence()
					}
					return true
				}
			})
			s.setDown("p1", true)
			time.Sleep(time.Second)
			must(t, d.Close(t.Context()))
			s.setDown("p2", false)
			if d = s.open(t, oneQueue, func(c *lun.Config) { c.Resume = atCrash }); preempted {
				wantFenced(t, d)
				s.want(t, "other=b, 5 by other")
			} else {
				s.wantWriters(t, d, "p2/0")
			}
		})
	}
}
