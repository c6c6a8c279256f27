package device

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// node is an initiator of a cluster.
type node struct {
	*rig
	key uint64
}

// join connects another port, and registers key unless it is 0.
func (r *rig) join(port string, key uint64) node {
	n := node{connect(r.t, r.server, port), key}
	n.in(scsi.TestUnitReady(), 0)
	n.do(scsi.ActionRegisterAndIgnore, 0, key)
	n.wantGood()
	return n
}

// cluster returns two registered initiators and a stranger.
func cluster(t *testing.T) (a, b, stranger node) {
	r := newRig(t, pi.None, 512)
	return r.join("1", 1), r.join("2", 2), r.join("3", 0)
}

func (n node) do(action scsi.ReserveAction, kind scsi.ReservationType, actionKey uint64) {
	n.t.Helper()
	cmd := scsi.ReserveOut{Action: action, Type: kind, Key: n.key, ActionKey: actionKey}
	n.out(cmd.CDB(), cmd.Append(nil))
}

func (r *rig) wantConflict() {
	r.t.Helper()
	if r.c.Status != scsi.StatusReservationConflict || len(r.c.Sense()) != 0 {
		r.t.Errorf("% x: %v, want a conflict", r.c.CDB.Bytes(), r.c.Status)
	}
}

func (r *rig) wantState(kind scsi.ReservationType, holder uint64, keys ...uint64) {
	r.t.Helper()
	held, err := scsi.ParseReservation(r.in(scsi.ReadReservation(), 255))
	check(r.t, err)
	registered, err := scsi.ParseKeys(r.in(scsi.ReadKeys(255), 255))
	check(r.t, err)
	if held.Type != kind || held.Key != holder || !slices.Equal(registered.Keys, keys) {
		r.t.Errorf("%+v, %+v; want %v held by %d, keys %v", held, registered, kind, holder, keys)
	}
}

// access spells what n may do: r for reading and w for every way of writing.
func (n node) access() (s string) {
	n.t.Helper()
	if n.in(read(0, 1), 512); n.c.Status == scsi.StatusGood {
		s = "r"
	}
	var statuses []scsi.Status
	for c, size := range map[scsi.CDB]int{
		write(0, 1): 512, scsi.WriteSame{Blocks: 1}.CDB16(): 512, scsi.Unmap(8): 8, scsi.SynchronizeCache(): 0, scsi.StartStopUnit(false): 0,
	} {
		n.out(c, make([]byte, size))
		statuses = append(statuses, n.c.Status)
	}
	if statuses = slices.Compact(statuses); len(statuses) != 1 {
		n.t.Errorf("writes differ: %v", statuses)
	} else if statuses[0] == scsi.StatusGood {
		s += "w"
	}
	return s
}

func TestEachTypeAdmitsWhomSPCSays(t *testing.T) {
	for kind, want := range map[scsi.ReservationType][3]string{
		1: {"rw", "r", "r"}, 3: {"rw", "", ""}, 5: {"rw", "rw", "r"}, 6: {"rw", "rw", ""}, 7: {"rw", "rw", "r"}, 8: {"rw", "rw", ""},
	} {
		a, b, stranger := cluster(t)
		a.do(scsi.ActionReserve, kind, 0)
		if got := [3]string{a.access(), b.access(), stranger.access()}; got != want {
			t.Errorf("%v: %q, want %q", kind, got, want)
		}
		for _, c := range []scsi.CDB{scsi.TestUnitReady(), scsi.Inquiry(36), scsi.ReadCapacity16(), scsi.StartStopUnit(true)} {
			stranger.in(c, 36)
			stranger.wantGood()
		}
	}
}

func TestCommandWithTheWrongKeyConflicts(t *testing.T) {
	a, _, stranger := cluster(t)
	for action := range scsi.ActionRegisterAndIgnore {
		for _, n := range []node{{a.rig, 2}, {stranger.rig, 1}} {
			n.do(action, scsi.WriteExclusive, 2)
			n.wantConflict()
		}
	}
	a.wantState(0, 0, 1, 2)
}

func TestReservationIsNeitherTakenNorChangedByReserveOrRelease(t *testing.T) {
	a, b, _ := cluster(t)
	a.do(scsi.ActionReserve, scsi.WriteExclusive, 0)
	b.do(scsi.ActionReserve, scsi.WriteExclusive, 0)
	b.wantConflict()
	a.do(scsi.ActionReserve, scsi.ExclusiveAccess, 0)
	a.wantConflict()
	a.do(scsi.ActionRelease, scsi.ExclusiveAccess, 0)
	a.wantRefused(scsi.CodeInvalidRelease)
	b.do(scsi.ActionRelease, scsi.WriteExclusive, 0)
	b.wantGood()
	a.wantState(scsi.WriteExclusive, 1, 1, 2)
}

func TestReservationSurvivesAReconnectAndAReset(t *testing.T) {
	a, b, _ := cluster(t)
	a.do(scsi.ActionReserve, scsi.ExclusiveAccess, 0)
	a.Close()
	a.ResetLUN(0)
	a.rig = connect(t, a.server, "1")
	a.wantAttention(scsi.CodeNexusLoss)
	b.wantAttention(scsi.CodeLUNReset)
	if a.access() != "rw" || b.access() != "" {
		t.Errorf("the holder has %q and the other %q", a.access(), b.access())
	}
}

func TestOtherRegistrantsHearWhatTheyLost(t *testing.T) {
	const ownKey, otherKey = 1, 2
	for name, tc := range map[string]struct {
		held, kind scsi.ReservationType
		action     scsi.ReserveAction
		actionKey  uint64
		attention  scsi.Code
		after      scsi.ReservationType
		holder     uint64
		keys       []uint64
	}{
		"release":                 {1, 1, scsi.ActionRelease, 0, 0, 0, 0, []uint64{1, 2}},
		"release for registrants": {5, 5, scsi.ActionRelease, 0, scsi.CodeReservationsReleased, 0, 0, []uint64{1, 2}},
		"the holder leaves":       {6, 0, scsi.ActionRegister, 0, scsi.CodeReservationsReleased, 0, 0, []uint64{2}},
		"one of all leaves":       {7, 0, scsi.ActionRegister, 0, 0, 7, 0, []uint64{2}},
		"the holder's new key":    {1, 0, scsi.ActionRegister, 9, 0, 1, 9, []uint64{9, 2}},
		"clear":                   {1, 0, scsi.ActionClear, 0, scsi.CodeReservationsPreempted, 0, 0, nil},
		"preempt a key":           {5, 1, scsi.ActionPreempt, otherKey, scsi.CodeRegistrationsPreempted, 5, 1, []uint64{1}},
		"preempt for a new type":  {5, 1, scsi.ActionPreempt, ownKey, scsi.CodeReservationsReleased, 1, 1, []uint64{1, 2}},
		"preempt all":             {8, 3, scsi.ActionPreempt, 0, scsi.CodeRegistrationsPreempted, 3, 1, []uint64{1}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, stranger := cluster(t)
			a.do(scsi.ActionReserve, tc.held, 0)
			a.do(tc.action, tc.kind, tc.actionKey)
			a.wantGood()
			if tc.attention != 0 {
				b.wantAttention(tc.attention)
			}
			for _, n := range []node{a, b, stranger} {
				n.wantState(tc.after, tc.holder, tc.keys...)
			}
		})
	}
}

func TestWriteThatWaitedForItsDataDoesNotLandAfterAPreempt(t *testing.T) {
	for action, want := range map[scsi.ReserveAction]scsi.Status{
		scsi.ActionPreempt: scsi.StatusReservationConflict, scsi.ActionPreemptAndAbort: scsi.StatusTaskAborted,
	} {
		a, b, _ := cluster(t)
		a.do(scsi.ActionReserve, scsi.WriteExclusive, 0)
		a.prepare(write(0, 1), Out, 512)
		b.do(action, scsi.ExclusiveAccess, a.key)
		b.wantState(scsi.ExclusiveAccess, 2, 2)
		a.Execute(&a.c)
		if got, _ := a.stored(0, 1); a.c.Status != want || !bytes.Equal(got, make([]byte, 512)) {
			t.Errorf("action %d: %v, block starts % x", action, a.c.Status, got[:4])
		}
	}
}

func TestPreemptingEachOtherOnTwoUnitsEnds(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.None, 512, 8), openUnit(t, memoryDir(t), pi.None, 512, 8))
	nodes := []node{r.join("1", 1), r.join("2", 2)}
	for _, n := range nodes {
		n.lun = 1 << 48
		n.in(scsi.TestUnitReady(), 0)
		n.do(scsi.ActionRegisterAndIgnore, 0, n.key)
	}
	var inside, done sync.WaitGroup
	inside.Add(2)
	for i, n := range nodes {
		cmd := scsi.ReserveOut{Action: scsi.ActionPreemptAndAbort, Type: 1, Key: n.key, ActionKey: 3 - n.key}
		n.lun = scsi.LUN(i) << 48
		n.prepare(cmd.CDB(), Out, scsi.ReserveOutLen)
		n.c.Data = cmd.Append(nil)
		n.c.run = func(c *Command, wait bool) bool {
			inside.Done()
			inside.Wait()
			return runReserveOut(c, wait)
		}
		done.Go(func() { n.Execute(&n.c) })
	}
	done.Wait()
	for _, n := range nodes {
		n.wantState(0, 0, n.key)
	}
}

func TestPersistenceThroughPowerLossIsRefused(t *testing.T) {
	r := newRig(t, pi.None, 512)
	cmd := scsi.ReserveOut{ActionKey: 1, Persist: true}
	r.out(cmd.CDB(), cmd.Append(nil))
	r.wantRefused(scsi.CodeInvalidParameter)
	r.wantState(0, 0)
}

func TestRegistrationsAreBounded(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for i := range maxRegistrations {
		r.join(strconv.Itoa(i), 1)
	}
	node{r, 0}.do(scsi.ActionRegister, 0, 1)
	r.wantRefused(scsi.CodeTooManyRegistrations)
}

func TestFullStatusNamesEachPortAndTheHolder(t *testing.T) {
	n := newRig(t, pi.None, 512).join("iqn.x,i,0x0123456789ab", 9)
	n.do(scsi.ActionReserve, scsi.ExclusiveAccess, 0)
	n.wantBytes(cdb("5e 03 0000000000 00ff"), "00000001 00000034 0000000000000009 00000000 0103 00000000 0001 0000001c"+
		"4500 0018 69716e2e782c692c3078 303132333435363738396162 0000")
}
