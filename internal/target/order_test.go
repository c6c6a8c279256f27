package target

import (
	"bytes"
	"testing"
)

func TestEveryAnswerTakesTheNextStatSNAndReopensTheWindow(t *testing.T) {
	p := newRig(t, setup{}).dial()
	last := p.login()
	equal(t, "window at login", last.window(), 128)
	for range 5 {
		a := p.run(p.testUnitReady())
		equal(t, "StatSN", a.statSN(), last.statSN()+1)
		equal(t, "ExpCmdSN", a.expCmdSN(), p.cmdSN)
		equal(t, "window", a.window(), 128)
		last = a.answer
	}
}

func TestTheWindowClosesAt128OpenCommands(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	release := r.disk.hold(t)
	var writes []request
	for lba := range 128 {
		writes = append(writes, p.write(0, lba, pattern(1, 512), 512))
	}
	p.send(writes...)
	p.send(p.write(0, 128, pattern(1, 512), 512))
	a := p.ping()
	equal(t, "window", a.window(), 0)
	equal(t, "ExpCmdSN", a.expCmdSN(), p.cmdSN-1)
	release()
	for range writes {
		a, _ = p.next()
	}
	equal(t, "window afterwards", a.window(), 128)
	p.ping()
	r.expectUnwritten(128, 512)
}

func TestACommandOutsideTheWindowIsIgnored(t *testing.T) {
	p := newRig(t, setup{}).session()
	next := p.cmdSN
	for _, sn := range []uint32{next - 1, next + 128, next + 1<<31} {
		p.cmdSN = sn
		p.send(p.testUnitReady())
	}
	p.cmdSN = next
	for range 130 { // past all that might have been kept
		p.must(p.testUnitReady())
	}
}

func TestCommandsRunInCmdSNOrder(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	first, second := p.write(0, 0, pattern(1, 512), 512), p.write(0, 0, pattern(2, 512), 512)
	duplicate := second
	duplicate.data = pattern(3, 512)
	p.send(second, duplicate)
	a := p.ping()
	equal(t, "ExpCmdSN at the gap", a.expCmdSN(), first.u32(24))
	p.send(first)
	p.expect(0x21, first.itt())
	p.expect(0x21, second.itt())
	r.expectStored(0, second.data)
}

func TestNothingOvertakesAnOrderedCommandNorIsOvertakenByIt(t *testing.T) {
	for ordered := range 2 {
		r := newRig(t, setup{})
		p := r.session()
		release := r.disk.hold(t)
		commands := []request{p.write(0, 0, pattern(1, 512), 512), p.testUnitReady()}
		commands[ordered].bhs[1]++ // from SIMPLE to ORDERED
		p.send(commands...)
		<-r.disk.entered
		p.ping()
		release()
		for _, c := range commands {
			p.expect(0x21, c.itt())
		}
	}
}

func TestImmediateCommandsAreLimited(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	r.disk.hold(t)
	for range 5 {
		c := p.write(0, 0, pattern(1, 512), 512)
		c.bhs[0] |= 0x40
		p.cmdSN--
		p.send(c)
	}
	a := p.expect(0x3f, noTag)
	equal(t, "reason", a.bhs[2], 6)
	equal(t, "window", a.window(), 128)
	p.ping()
}

func TestAPingIsEchoedUpTo128Bytes(t *testing.T) {
	p := newRig(t, setup{}).session()
	for _, n := range []int{5, 128, 8192} {
		r := p.nop(pattern(1, n))
		p.send(r)
		a, want := p.expect(0x20, r.itt()), r.data[:min(n, 128)]
		equal(t, "echo", bytes.Equal(a.data, want), true)
		equal(t, "TTT", a.u32(20), noTag)
		equal(t, "size of the Send", a.size, 76+(len(want)+3)&^3)
	}
}

func TestANumberedPingTakesItsCmdSN(t *testing.T) {
	p := newRig(t, setup{}).session()
	r := p.start(0x00, 0x80)
	r.put(20, noTag)
	p.send(r)
	a := p.expect(0x20, r.itt())
	equal(t, "ExpCmdSN", a.expCmdSN(), p.cmdSN)
	equal(t, "window", a.window(), 128)
}

func TestANOPWithoutATagGetsNoAnswer(t *testing.T) {
	p := newRig(t, setup{}).session()
	r := p.nop(nil)
	r.put(16, noTag)
	p.send(r)
	p.ping()
}

func TestBadRequestsAreRejectedAndTakeNoCmdSN(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	r.disk.hold(t)
	open := p.write(0, 0, pattern(1, 512), 512)
	p.send(open)
	for name, tc := range map[string]struct {
		reason byte
		spoil  func(*request)
	}{
		"Data-Out":      {4, func(r *request) { r.bhs[0] = 0x05 }},
		"second login":  {4, func(r *request) { r.bhs[0] = 0x43 }},
		"SNACK":         {4, func(r *request) { r.bhs[0] = 0x10 }},
		"response":      {4, func(r *request) { r.bhs[0] = 0x21 }},
		"text's tag":    {9, func(r *request) { r.bhs[0] = 0x04 }},
		"tag in use":    {7, func(r *request) { r.put(16, open.itt()) }},
		"reserved tag":  {9, func(r *request) { r.put(16, noTag) }},
		"AHS length":    {9, func(r *request) { r.ahs, r.bhs[4] = []byte{0, 17, 1, 0}, 1 }},
		"logout reason": {9, func(r *request) { r.bhs[0], r.bhs[1] = 0x06, 0x83 }},
	} {
		bad := p.testUnitReady()
		tc.spoil(&bad)
		p.cmdSN--
		p.send(bad)
		a := p.expect(0x3f, noTag)
		equal(t, name+": reason", a.bhs[2], tc.reason)
		equal(t, name+": quoted header", string(a.data), string(bad.bhs[:]))
		equal(t, name+": ExpCmdSN", a.expCmdSN(), p.cmdSN)
	}
	p.must(p.testUnitReady())
}

func TestAMalformedSendCostsOnlyItsConnection(t *testing.T) {
	r := newRig(t, setup{})
	bystander := r.other()
	for want, spoil := range map[string]func(msg []byte) []byte{
		"shorter than the iSER header": func(m []byte) []byte { return m[:27] },
		"shorter than its header":      func(m []byte) []byte { return m[:75] },
		"is not an iSCSI PDU":          func(m []byte) []byte { m[0] = 0x20; return m },
		"announces 1 bytes":            func(m []byte) []byte { m[28+7] = 1; return m },
		"has no read STag":             func(m []byte) []byte { m[28+1], m[28+23] = dataIn, 1; return m },
		"nor a write STag":             func(m []byte) []byte { m[28+1], m[28+23] = dataOut, 1; return m },
	} {
		p := r.session()
		c := p.testUnitReady()
		p.queueRaw(spoil(c.appendTo(nil)))
		p.send()
		p.expectClosed()
		r.expectLog(want)
	}
	bystander.ping()
}

// A Read that is never served holds back every later completion, so commands
// whose response is chained cannot be freed.
func TestAnInitiatorThatGuessesTheWindowCannotExhaustTheTasks(t *testing.T) {
	r := newRig(t, setup{})
	p := r.ready(dial(t, r.Addr(), likeLibiscsi))
	hear := p.deafen()
	sendTaken(r, p, p.write(0, 0, pattern(1, 512), 0))
	read := p.read(0, 1, make([]byte, 512))
	for range 300 {
		sendTaken(r, p, read)
		next := p.start(0x01, 0)
		copy(read.bhs[16:20], next.bhs[16:])
		copy(read.bhs[24:28], next.bhs[24:])
	}
	hear()
	for range 2 * 128 {
		a, _ := p.next()
		equal(t, "opcode and status", [2]byte{a.bhs[0], a.bhs[3]}, [2]byte{0x21, 0})
	}
	p.ping()
}
