package target

import (
	"testing"
	"time"

	"github.com/iserctl/iserctl/verbs"
)

func (p *peer) outcome(r request) byte {
	p.t.Helper()
	p.send(r)
	return p.expect(r.bhs[0]&0x3f|0x20, r.itt()).bhs[2]
}

// enders are the requests that end a session's own command.
var enders = map[string]func(p *peer, victim request) request{
	"ABORT TASK":         (*peer).abort,
	"ABORT TASK SET":     func(p *peer, _ request) request { return p.function(abortTaskSet, 0) },
	"CLEAR TASK SET":     func(p *peer, _ request) request { return p.function(clearTaskSet, 0) },
	"LOGICAL UNIT RESET": func(p *peer, _ request) request { return p.function(lunReset, 0) },
	"logout":             func(p *peer, _ request) request { return p.logout(0) },
}

// expectEnded waits for the answer to an ender, which must be the next.
func expectEnded(p *peer, ender request) {
	p.t.Helper()
	a := p.expect(ender.bhs[0]&0x3f|0x20, ender.itt())
	equal(p.t, "outcome", a.bhs[2], 0)
	equal(p.t, "window", a.window(), 128)
}

// sendTaken sends a request, and waits until the target has acted on it.
func sendTaken(r *rig, p *peer, req request) {
	r.spy.settled.Delete(req.itt())
	p.send(req)
	eventually(r.t, "the request to be taken", func() bool {
		_, ok := r.spy.settled.Load(req.itt())
		return ok
	})
}

func TestEndingACommandWaitsForItsFileIO(t *testing.T) {
	for name, end := range enders {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, setup{})
			p := r.session()
			release := r.disk.hold(t)
			victim := p.write(0, 0, pattern(1, 512), 512)
			sendTaken(r, p, victim)
			<-r.disk.entered
			ender := end(p, victim)
			sendTaken(r, p, ender)
			equal(t, "answers during the I/O", r.spy.posted(0x22)+r.spy.posted(0x26), 0)
			release()
			expectEnded(p, ender)
			equal(t, "I/O done", r.disk.done.Load(), 1)
		})
	}
}

func TestEndingAWriteWaitsForItsRDMAReadAndStoresNothing(t *testing.T) {
	for name, end := range enders {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, setup{})
			p := r.session()
			hear := p.deafen()
			victim := p.write(0, 0, pattern(1, 4096), 0)
			sendTaken(r, p, victim)
			ender := end(p, victim)
			sendTaken(r, p, ender)
			equal(t, "answers during the Read", r.spy.posted(0x22)+r.spy.posted(0x26), 0)
			hear()
			expectEnded(p, ender)
			r.expectUnwritten(0, 4096)
		})
	}
}

func TestEndedCommandsThatWereQueuedNeverRun(t *testing.T) {
	for name, tc := range map[string]struct {
		size   int
		lessen func(*verbs.Caps)
	}{
		"for memory":   {size: 1 << 20},
		"for a region": {16 << 10, func(c *verbs.Caps) { c.MaxRegionMemory = 8 << 10 }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, setup{lessen: tc.lessen})
			p, data := r.session(), pattern(1, tc.size)
			hear := p.deafen()
			for range 20 {
				sendTaken(r, p, p.write(0, 0, data, 0))
			}
			ender := p.function(abortTaskSet, 0)
			sendTaken(r, p, ender)
			hear()
			expectEnded(p, ender)
			r.expectUnwritten(0, tc.size)
			p.must(p.write(0, 0, data, 0))
		})
	}
}

func TestAnAbortedCommandThatWaitsForAWorkerNeverRuns(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	release := r.disk.hold(t)
	for lba := range 20 {
		p.send(p.write(0, lba, pattern(1, 512), 512))
	}
	for range 8 {
		<-r.disk.entered
	}
	p.ping()
	ender := p.function(abortTaskSet, 0)
	p.send(ender)
	p.ping()
	release()
	expectEnded(p, ender)
	r.expectUnwritten(8, 12*512)
}

func TestAbortTaskSparesTheCommandsQueuedAroundIt(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	release := r.disk.hold(t)
	barrier := p.write(0, 0, pattern(1, 512), 512)
	barrier.bhs[1] = 0xa2
	before, victim, after := p.testUnitReady(), p.testUnitReady(), p.testUnitReady()
	p.send(barrier, before, victim, after)
	equal(t, "outcome", p.outcome(p.abort(victim)), 0)
	release()
	for _, c := range []request{barrier, before, after} {
		p.expect(0x21, c.itt())
	}
}

func TestAbortTaskSetSparesOtherLUNsAndSessions(t *testing.T) {
	r := newRig(t, setup{})
	p, other := r.session(), r.other()
	release := r.disk.hold(t)
	mine, theirs := p.write(0, 0, pattern(1, 512), 512), other.write(0, 0, pattern(2, 512), 512)
	mine.bhs[9] = 1
	p.send(mine)
	other.send(theirs)
	other.ping()
	equal(t, "outcome", p.outcome(p.function(abortTaskSet, 0)), 0)
	release()
	equal(t, "status on the other LUN", p.expect(0x21, mine.itt()).bhs[3], 0)
	equal(t, "status in the other session", other.expect(0x21, theirs.itt()).bhs[3], 0)
}

func TestResetAndClearFenceOtherSessionsWithoutWaitingForThem(t *testing.T) {
	for function, attention := range map[byte][3]byte{lunReset: {6, 0x29, 0x03}, clearTaskSet: {}} {
		r := newRig(t, setup{})
		p, other := r.session(), r.other()
		hear := other.deafen()
		late := other.write(0, 0, pattern(1, 4096), 0)
		sendTaken(r, other, late)
		equal(t, "outcome", p.outcome(p.function(function, 0)), 0)
		hear()
		equal(t, "status of the late write", other.expect(0x21, late.itt()).bhs[3], 0x40)
		r.expectUnwritten(0, 4096)
		next := other.run(other.testUnitReady())
		equal(t, "next sense", next.sense(), attention)
	}
}

func TestAbortingAFinishedTaskSaysThatItDoesNotExist(t *testing.T) {
	p := newRig(t, setup{}).session()
	c := p.testUnitReady()
	p.must(c)
	equal(t, "outcome", p.outcome(p.abort(c)), 1)
}

func TestAbortingACommandThatNeverCameFillsItsGap(t *testing.T) {
	p := newRig(t, setup{}).session()
	lost, next := p.testUnitReady(), p.testUnitReady()
	p.send(next)
	equal(t, "outcome", p.outcome(p.abort(lost)), 0)
	a := p.expect(0x21, next.itt())
	equal(t, "window", a.window(), 128)
}

func TestASetFunctionWaitsForTheCommandsBeforeIt(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	overtaken := p.write(0, 0, pattern(1, 512), 512)
	ender := p.function(abortTaskSet, 0)
	p.send(ender)
	p.ping()
	p.send(overtaken)
	expectEnded(p, ender)
	r.expectUnwritten(0, 512)
}

func TestFunctionsThatCannotBeDoneSayWhy(t *testing.T) {
	p := newRig(t, setup{}).session()
	equal(t, "no such LUN", p.outcome(p.function(lunReset, 2)), 2)
	equal(t, "TASK REASSIGN", p.outcome(p.function(8, 0)), 4)
	equal(t, "TARGET WARM RESET", p.outcome(p.function(6, 0)), 5)
}

func TestLogoutIsAnsweredAndThenTheConnectionCloses(t *testing.T) {
	for reason := range byte(2) {
		r := newRig(t, setup{})
		p := r.session()
		bye := p.logout(reason)
		p.send(bye, p.write(0, 0, pattern(1, 512), 512))
		expectEnded(p, bye)
		p.expectClosed()
		r.expectLog("logged out")
		r.expectUnwritten(0, 512)
	}
}

func logOutAsOpenISCSI(p *peer) *peer {
	p.openISCSI = true
	p.login()
	equal(p.t, "outcome", p.outcome(p.logout(0)), 0)
	return p
}

func TestOpenISCSIGetsTimeToHangUpAfterItsLogout(t *testing.T) {
	const grace = 200 * time.Millisecond
	onBoth(t, setup{adjust: func(t *Target) { t.logoutGrace = grace }}, func(t *testing.T, _ *rig, dial func() *peer) {
		start := time.Now()
		logOutAsOpenISCSI(dial()).expectClosed()
		equal(t, "the target waited", time.Since(start) >= grace, true)
	})
}

func TestTheWaitAfterALogoutEndsWithAHangUpOrANewLogin(t *testing.T) {
	onBoth(t, setup{}, func(_ *testing.T, r *rig, dial func() *peer) {
		logOutAsOpenISCSI(dial()).drop()
		r.expectLog("logged out")
		old := logOutAsOpenISCSI(dial())
		logOutAsOpenISCSI(dial())
		old.expectClosed()
	})
}

func TestALogoutThatCannotBeDoneKeepsTheSession(t *testing.T) {
	p := newRig(t, setup{}).session()
	equal(t, "for recovery", p.outcome(p.logout(2)), 2)
	r := p.logout(1)
	r.bhs[21]++
	equal(t, "of another connection", p.outcome(r), 1)
	p.must(p.testUnitReady())
}
