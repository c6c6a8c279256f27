package target

import (
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const inlineKey = "X-io.github.iserctl.InlineWriteLength"

// inline is a write that has all of its wire bytes in its command.
func (p *peer) inline(protect byte, lba int, wire []byte) request {
	return p.write(protect, lba, wire, len(wire))
}

func TestInlineWritesAreAgreedOnlyOverISERAndOnlyIfAsked(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	for offer, want := range map[string]string{"1000000": "16640", "4160": "4160", "-1": "Reject", "Yes": "Reject"} {
		a := r.dial().login(inlineKey + "=" + offer)
		equal(t, "answer to "+offer, keysOf(a.data)[inlineKey], want)
		equal(t, "ImmediateData", keysOf(a.data)["ImmediateData"], "No")
		equal(t, "first StatSN", string(a.bhs[24:28]), "iser")
	}
	equal(t, "answer to no offer", keysOf(r.dial().login().data)[inlineKey], "")
	equal(t, "answer over TCP", keysOf(r.dialTCP().login(inlineKey + "=8320").data)[inlineKey], "NotUnderstood")
}

func TestInlineWritesAreShorterWhereReceivesArePinned(t *testing.T) {
	r := newRig(t, setup{lessen: func(caps *verbs.Caps) { caps.MaxRegionMemory = 16 << 20 }})
	equal(t, "answer", keysOf(r.dial().login(inlineKey + "=16640").data)[inlineKey], "8320")
}

func TestAnInlineWriteIsStoredWithOneSendAndNoTransfer(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	p := r.session(inlineKey + "=8320")
	for protect := range byte(2) {
		data, back := pattern(protect, 8192), make([]byte, 8320)
		wire := [][]byte{data, protected(data, 7)}
		equal(t, "the target's work", trace(r, p, p.inline(protect, 7, wire[protect])), "send")
		p.must(p.read(1, 7, back))
		equal(t, "the same blocks and tuples", slices.Equal(back, wire[1]), true)
	}
}

func TestAnInlineWriteWithABadTupleOrLengthStoresNothing(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	good := protected(pattern(1, 8*512), 100)
	damaged := func(at int) []byte {
		wire := slices.Clone(good)
		wire[at] ^= 1
		return wire
	}
	tooMuch, badField := [3]byte{0x0b, 0x0c, 0x0c}, [3]byte{0x05, 0x0e, 0x03}
	for name, tc := range map[string]struct {
		agreed         string
		expected, sent int
		wire           []byte
		want           [3]byte
	}{
		"guard":              {"4160", 4160, 4160, damaged(7 * 520), [3]byte{0x0b, 0x10, 1}},
		"reference tag":      {"4160", 4160, 4160, damaged(4159), [3]byte{0x0b, 0x10, 3}},
		"not agreed":         {"0", 4160, 4160, good, tooMuch},
		"above the limit":    {"4159", 4160, 4160, good, tooMuch},
		"only a part":        {"8320", 4160, 520, good, tooMuch},
		"more than expected": {"8320", 4160, 4680, slices.Concat(good, good), tooMuch},
		"less than the CDB":  {"8320", 3640, 3640, good, badField},
		"more than the CDB":  {"8320", 4680, 4680, slices.Concat(good, good), badField},
	} {
		p := r.session(inlineKey + "=" + tc.agreed)
		c := p.write(1, 100, good, 0)
		c.put(20, uint32(tc.expected))
		c.data = tc.wire[:tc.sent]
		res := p.run(c)
		equal(t, name, res.sense(), tc.want)
		r.expectUnwritten(100, 9*512)
	}
	r.expectLog("op=write lba=107 field=guard")
}

func TestAnInlineWriteThatMayBeOlderThanAResetIsAborted(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	p, other, data := r.session(inlineKey+"=8320"), r.other(), pattern(1, 512)
	write := func(acknowledged uint32) result {
		c := p.inline(1, 0, protected(data, 0))
		c.put(28, acknowledged+1)
		return p.run(c)
	}
	pong := p.ping()
	reset := other.function(lunReset, 0)
	other.send(reset)
	other.expect(0x22, reset.itt())

	told := write(pong.statSN())
	equal(t, "sense of the first", told.sense(), [3]byte{0x06, 0x29, 0x03})
	late := write(pong.statSN())
	equal(t, "status of the second", late.status(), 0x40)
	r.expectUnwritten(0, 512)

	fresh := write(told.statSN())
	equal(t, "status once the initiator has heard", fresh.status(), 0)
	r.expectStored(0, data)
}

func TestAnInlineWriteOlderThanAResetIsAbortedAlsoIfItsLUNWasServedAnew(t *testing.T) {
	for _, resetFirst := range []bool{true, false} {
		r := newRig(t, setup{piType: pi.Type1})
		p, other := r.session(inlineKey+"=8320"), r.other()
		reset := func() { equal(t, "the reset", other.outcome(other.function(lunReset, 0)), 0) }
		acknowledge := func(c request, statSN uint32) result {
			c.put(28, statSN+1)
			return p.run(c)
		}
		if !resetFirst { // the session has been through one before
			reset()
			told := p.run(p.testUnitReady())
			acknowledge(p.testUnitReady(), told.statSN())
		}
		pong := p.ping()
		if resetFirst {
			reset()
		}
		drain, err := r.Reconfigure([]device.Export{{Number: 1, LUN: r.luns[1]}}, chap.File{})
		check(t, err)
		drain[r.luns[0]]()
		if r.permit(chap.File{}, nil, nil); !resetFirst {
			reset()
		}

		var last result
		for range 5 { // more than there are unit attentions
			last = acknowledge(p.inline(1, 0, protected(pattern(1, 512), 0)), pong.statSN())
		}
		equal(t, "status of the last", last.status(), 0x40)
		r.expectUnwritten(0, 512)

		fresh := acknowledge(p.inline(1, 0, protected(pattern(2, 512), 0)), last.statSN())
		equal(t, "status once the initiator has heard", fresh.status(), 0)
	}
}
