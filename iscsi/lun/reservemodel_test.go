package lun_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// sharedLUN is a device with persistent reservations behind the portals p1 and p2, each in a
// portal group of its own. It follows SPC-4, 5.13, but for two habits of Linux's target_core_pr.c: exclusive
// access refuses READ CAPACITY(16), and a RESERVE without a key gets 02/08/00. It knows a session as "p1/0", by its portal and queue.
type sharedLUN struct {
	dev *device
	// bySession is tgt (usr/spc.c): a key dies with its session but stays listed, and there is no READ FULL STATUS.
	bySession bool
	// cannotStore is LIO without its folder for reservations: a command runs, and its answer is 02/08/00.
	cannotStore bool
	// copiesToOtherPort is LIO's ALL_TG_PT: a registration on the other portal, with a generation of
	// its own. It goes with the first only if the command that unregisters names the key.
	copiesToOtherPort bool
	// room, if set, is how many registrations it can keep.
	room int

	mu         sync.Mutex
	keys       map[string]uint64
	holder     string
	kind       scsi.ReservationType
	generation uint32
	persists   bool
	allPorts   bool // the last REGISTER had ALL_TG_PT
	attention  map[string]scsi.Code
	logins     int
	down       map[string]bool
	cut        map[string]chan struct{}
	writers    map[string]bool
	unflushed  map[string]bool // the portals that took a write since their last flush
	conflicts  int             // of reads and writes
	writeTime  time.Duration   // before a write meets the reservation
	flushTime  time.Duration   // and a flush
	// before, if set, runs under mu ahead of a PERSISTENT RESERVE OUT. If it
	// returns true, the command runs but its portal goes down in place of the answer.
	before func(session string, out scsi.ReserveOut) (loseAnswer bool)
}

const otherHost = "other"

var conflict = answer{Status: scsi.StatusReservationConflict}

func newSharedLUN() *sharedLUN {
	return &sharedLUN{
		dev: newDevice(), keys: map[string]uint64{}, attention: map[string]scsi.Code{}, writers: map[string]bool{},
		unflushed: map[string]bool{}, down: map[string]bool{}, cut: map[string]chan struct{}{"p1": make(chan struct{}), "p2": make(chan struct{})},
	}
}

func (s *sharedLUN) set(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *sharedLUN) setDown(portal string, down bool) {
	s.set(func() { s.hangUp(portal, down) })
	synctest.Wait()
}

func (s *sharedLUN) hangUp(portal string, down bool) {
	close(s.cut[portal])
	s.down[portal], s.cut[portal] = down, make(chan struct{})
}

func (s *sharedLUN) open(t *testing.T, options ...func(*lun.Config)) *disk {
	t.Helper()
	var portals []*iscsitest.Portal
	for _, name := range []string{"p1", "p2"} {
		portals = append(portals, &iscsitest.Portal{Name: name, Serve: s.serve, Refuse: func() (err error) {
			s.set(func() {
				if s.down[name] {
					err = errors.New("connection refused")
				}
			})
			return err
		}})
	}
	cfg := config(portals...)
	cfg.Queues, cfg.RecoveryTimeout = 2, time.Minute
	for _, option := range options {
		option(&cfg)
	}
	d, err := tryOpen(t, cfg)
	must(t, err)
	time.Sleep(10 * time.Second)
	synctest.Wait() // the watchers poll at this very time
	return d
}

func (s *sharedLUN) serve(c *iscsitest.Conn) {
	s.set(func() { c.HangUp = s.cut[c.Portal] })
	if !c.AcceptLogin(pdu.Pair{Key: "TargetPortalGroupTag", Value: c.Portal[1:]}) {
		return
	}
	session := fmt.Sprint(c.Portal, "/", int(c.ISID[4])<<8|int(c.ISID[5]))
	s.set(func() {
		if s.logins++; s.bySession {
			session += fmt.Sprint("#", s.logins)
		}
	})
	c.Run(func(r *request) bool {
		var delay time.Duration
		if s.set(func() { delay = s.writeTime }); r.CDB[0] == 0x8a && c.ISID[5] > 0 {
			time.Sleep(delay)
		}
		if s.set(func() { delay = s.flushTime }); r.CDB[0] == 0x35 && c.ISID[5] > 0 {
			time.Sleep(delay)
		}
		a, ours := s.answer(session, r)
		if !ours {
			return s.dev.respond(c, r)
		}
		if a.Residual != unanswered.Residual {
			c.Respond(r, a)
		}
		return true
	})
}

func (s *sharedLUN) answer(session string, r *request) (a answer, ours bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	op := r.CDB[0]
	if code := s.attention[session]; code != 0 && op != 0x12 && op != 0xa0 {
		delete(s.attention, session)
		return answer{Sense: scsi.Sense{Key: 6, Code: code}}, true
	}
	admitted := s.kind == 0 || session == s.holder || s.kind >= 5 && s.keys[session] != 0
	switch op {
	case 0x5e:
		return s.reserveIn(r.CDB[1]), true
	case 0x5f:
		list := r.Fetch()
		out := scsi.ReserveOut{
			Action: scsi.ReserveAction(r.CDB[1]), Type: scsi.ReservationType(r.CDB[2]),
			Key: be.Uint64(list), ActionKey: be.Uint64(list[8:]), Persist: list[20]&1 != 0, AllTargetPorts: list[20]&4 != 0,
		}
		loseAnswer := s.before != nil && s.before(session, out)
		if a = s.reserveOut(session, out); loseAnswer {
			s.hangUp(session[:2], true)
			return unanswered, true
		}
		if s.cannotStore && a.Status == 0 {
			return answer{Sense: scsi.Sense{Key: 2, Code: 0x0800}}, true
		}
		return a, true
	case 0x35:
		if !admitted {
			return conflict, true
		}
		delete(s.unflushed, session[:2])
	case 0x8a, 0x88, 0x9e:
		if !admitted && (op == 0x8a || s.kind == 3 || s.kind == 6 || s.kind == 8) {
			if op != 0x9e {
				s.conflicts++
			}
			return conflict, true
		}
		if op == 0x8a {
			name, _, _ := strings.Cut(session, "#")
			s.writers[name], s.unflushed[name[:2]] = true, true
		}
	}
	return a, false
}

func (s *sharedLUN) holderKey() uint64 {
	if s.kind >= 7 {
		return 0
	}
	return s.keys[s.holder]
}

func (s *sharedLUN) reserveIn(action byte) answer {
	var body []byte
	switch {
	case action == 0:
		for _, key := range s.keys {
			body = be.AppendUint64(body, key)
		}
	case action == 1 && s.kind != 0:
		body = append(be.AppendUint64(nil, s.holderKey()), 0, 0, 0, 0, 0, byte(s.kind), 0, 0)
	case action == 2 && s.persists:
		return answer{Data: []byte{0, 8, 1, 0x81, 0xea, 1, 0, 0}}
	case action == 2:
		return answer{Data: []byte{0, 8, 1, 0x80, 0xea, 1, 0, 0}}
	case action == 3 && s.bySession:
		return badField
	case action == 3:
		for session, key := range s.keys {
			port := "iqn.2026-01.test:o,i,0x800000000000\x00"
			if session != otherHost {
				isid, _ := strconv.Atoi(session[3:])
				port = fmt.Sprintf("iqn.2026-01.test:i,i,0x80000000%04x\x00", isid)
			}
			d := be.AppendUint64(nil, key)
			if d = append(d, make([]byte, 12)...); s.kind != 0 && session == s.holder {
				d[12], d[13] = 1, byte(s.kind)
			}
			body = append(append(body, append(d, 0, 0, 0, byte(4+len(port)), 0x45, 0, 0, byte(len(port)))...), port...)
		}
	}
	return answer{Data: append(be.AppendUint32(be.AppendUint32(nil, s.generation), uint32(len(body))), body...)}
}

func (s *sharedLUN) reserveOut(session string, out scsi.ReserveOut) answer {
	key := s.keys[session]
	holds := s.kind >= 7 || s.kind != 0 && s.holder == session
	switch {
	case out.Action == 6 && key == 0 && s.room > 0 && len(s.keys) == s.room:
		return answer{Sense: scsi.Sense{Key: 5, Code: 0x5504}}
	case out.Action == 6, out.Action == 0 && out.Key == key:
		s.persists, s.allPorts = out.Persist, out.AllTargetPorts
		if s.copiesToOtherPort && out.AllTargetPorts {
			if twin := "p2" + session[2:]; key == 0 && out.ActionKey != 0 {
				s.keys[twin] = out.ActionKey
				s.generation++
			} else if out.ActionKey == 0 && out.Key == s.keys[twin] {
				delete(s.keys, twin)
			}
		}
		if s.keys[session] = out.ActionKey; out.ActionKey == 0 {
			if delete(s.keys, session); holds && (s.kind < 7 || len(s.keys) == 0) {
				s.kind = 0
			}
		}
	case key == 0 && s.kind == 0 && (out.Action == 1 || out.Action == 2):
		return answer{Sense: scsi.Sense{Key: 2, Code: 0x0800}}
	case key == 0 || key != out.Key:
		return conflict
	case out.Action == 1 && s.kind == 0:
		s.holder, s.kind = session, out.Type
		return answer{}
	case out.Action == 1 && (!holds || s.kind != out.Type):
		return conflict
	case out.Action == 2 && holds:
		s.kind = 0
		for other := range s.keys {
			if other != session && out.Type >= 5 {
				s.attention[other] = 0x2a04
			}
		}
		return answer{}
	case out.Action == 1, out.Action == 2:
		return answer{}
	case out.Action == 3:
		clear(s.keys)
		s.kind = 0
	default:
		takes, found := s.kind != 0 && s.holderKey() == out.ActionKey, false
		for other, key := range s.keys {
			if (key == out.ActionKey || out.ActionKey == 0) && (!takes || other != session) {
				delete(s.keys, other)
				s.attention[other], found = 0x2a05, true
			}
		}
		if takes {
			s.holder, s.kind = session, out.Type
		} else if !found {
			return conflict
		}
	}
	s.generation++
	return answer{}
}

// fence has the other host take the reservation of key 0xa. The caller holds s.mu.
func (s *sharedLUN) fence() {
	s.reserveOut(otherHost, scsi.ReserveOut{Action: 6, ActionKey: 0xb})
	s.reserveOut(otherHost, scsi.ReserveOut{Action: 4, Type: 5, Key: 0xb, ActionKey: 0xa})
}

// want checks the keys and the reservation, as in "p1/0=a p1/1=a, 5 by p1/0".
func (s *sharedLUN) want(t *testing.T, want string) {
	t.Helper()
	time.Sleep(time.Second)
	var got string
	s.set(func() {
		for _, session := range slices.Sorted(maps.Keys(s.keys)) {
			name, _, _ := strings.Cut(session, "#")
			got += fmt.Sprintf(" %s=%x", name, s.keys[session])
		}
		if name, _, _ := strings.Cut(s.holder, "#"); s.kind != 0 {
			got += fmt.Sprintf(", %d by %s", s.kind, name)
		}
	})
	if got = strings.TrimSpace(got); got != want {
		t.Fatalf("the LUN has %q, want %q", got, want)
	}
}

// wantWriters writes enough for every session to have a turn, and checks which have had one. None may meet a conflict.
func (s *sharedLUN) wantWriters(t *testing.T, d *disk, want string) {
	t.Helper()
	s.set(func() { clear(s.writers) })
	for range 8 {
		must(t, d.write(0, make([]byte, 32<<10)))
	}
	s.set(func() {
		if got := strings.Join(slices.Sorted(maps.Keys(s.writers)), " "); got != want || s.conflicts > 0 {
			t.Errorf("%q wrote, with %d conflicts; want %q", got, s.conflicts, want)
		}
	})
}

func (d *disk) reserveOut(t *testing.T, out scsi.ReserveOut) error {
	t.Helper()
	defer func(start time.Time) {
		if took := time.Since(start); took > 2*time.Second { // of synctest's clock
			t.Errorf("%+v has waited %v for a timer", out, took)
		}
	}(time.Now())
	return d.Do(t.Context(), &iscsi.Task{CDB: out.CDB(), Transfer: iscsi.Transfer{Write: true, Data: out.Append(nil)}})
}

// hold registers key 0xa, and reserves the LUN with it.
func (d *disk) hold(t *testing.T, kind scsi.ReservationType) {
	t.Helper()
	must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa}))
	must(t, d.reserveOut(t, scsi.ReserveOut{Action: scsi.ActionReserve, Type: kind, Key: 0xa}))
}
