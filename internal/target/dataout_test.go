package target

import (
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

// The iSCSI conditions of RFC 7143, 11.4.7.2.
var (
	unexpectedData = [3]byte{0x0b, 0x0c, 0x0c}
	wrongAmount    = [3]byte{0x0b, 0x0c, 0x0d}
	lostData       = [3]byte{0x0b, 0x47, 0x05}
)

func TestR2TsAskForOneBurstAtATime(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.tcpSession("MaxBurstLength=1024"), pattern(1, 2560)
	onLUN1 := p.testUnitReady()
	onLUN1.bhs[9] = 1
	last := p.run(onLUN1).answer
	write := p.writeCommand(0, 0, data, 100)
	write.bhs[9] = 1
	p.send(write)
	for sn, burst := range [][2]uint32{{100, 1024}, {1124, 1024}, {2148, 412}} {
		a := p.expect(0x31, write.itt())
		want := bhs{0x31, 0x80, 9: 1}
		for i, word := range []uint32{write.itt(), a.u32(20), last.statSN() + 1, p.cmdSN, p.cmdSN + 126, uint32(sn), burst[0], burst[1]} {
			want.put(16+4*i, word)
		}
		equal(t, "R2T", a.bhs, want)
		last = p.ping()
		equal(t, "the StatSN that the R2T showed", last.statSN(), a.statSN())
		p.send(supply(nil, &a, data, 500)...)
	}
	a := p.expect(0x21, write.itt())
	equal(t, "flags, response and status", [3]byte(a.bhs[1:]), [3]byte{0x80})
	equal(t, "ExpDataSN", a.u32(36), 0)
}

func TestAWriteMayComeInAnyMixAndCutAnywhere(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		r, lba := newRig(t, setup{piType: piType}), 0
		p := r.tcpSession(append(bothDigests, "InitialR2T=No", "FirstBurstLength=1555", "MaxBurstLength=2075")...)
		for protect := range byte(piType) + 1 {
			for _, blocks := range []int{1, 2, 11} {
				for _, cut := range []int{1, 512, 515, 520, 9999} {
					for mix := range 4 {
						lba += blocks
						data := pattern(byte(lba), blocks*blockSize)
						wire := data
						if protect != 0 {
							wire = protected(data, lba)
						}
						first := min(len(wire), 1555)
						write := p.writeCommand(protect, lba, wire, mix%2*min(cut, first))
						if mix/2 == 1 && len(write.data) < first {
							p.send(sequence([]request{withMore(write)}, write.itt(), noTag, wire, len(write.data), first, cut)...)
						} else {
							p.send(write)
						}
						res := p.finish(write.itt(), wire, cut)
						equal(t, fmt.Sprint("status of case ", protect, blocks, cut, mix), res.status(), 0)
						r.expectStored(lba, data)
						if piType != pi.None {
							back := make([]byte, blocks*520)
							p.mustMove(p.readCommand(1, lba, len(back)), back)
							equal(t, "the tuples are right", string(back) == string(protected(data, lba)), true)
						}
					}
				}
			}
		}
	}
}

func TestABadTupleFailsTheWholeWriteHoweverItComes(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	p := r.tcpSession("MaxBurstLength=4096")
	for ascq, at := range map[byte]int{1: 512, 3: 519} {
		wire := protected(pattern(1, 3*blockSize), 4)
		wire[520+at] ^= 1
		for _, immediate := range []int{0, 520 + 515, 2 * 520, len(wire)} {
			p.send(p.writeCommand(1, 4, wire, immediate))
			res := p.finish(p.tag, wire, 300)
			equal(t, "sense", res.sense(), [3]byte{0x0b, 0x10, ascq})
			equal(t, "LBA", be.Uint32(res.data[2+3:]), 5)
		}
	}
	r.expectUnwritten(4, 3*blockSize)
}

func TestAWriteIsStoredOnlyOnceItIsWhole(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.tcpSession(), pattern(1, 4096)
	list := p.solicited(p.writeCommand(0, 0, data, 1024), data, 1024)
	p.send(list[:2]...)
	p.ping()
	b := p.stream.encode(list[2])
	p.sendBytes(b[:len(b)-1])
	p.drop()
	r.expectLog("lost its connection")
	r.expectUnwritten(0, 4096)
}

func TestABadDataOutFailsItsWriteAfterTheBurst(t *testing.T) {
	r, data := newRig(t, setup{}), pattern(1, 4096)
	for name, tc := range map[string]struct {
		solicited, unsolicited [3]byte
		spoil                  func(list []request) []request
	}{
		"DataSN":     {lostData, lostData, func(l []request) []request { l[1].put(36, 0); return l }},
		"offset":     {lostData, lostData, func(l []request) []request { l[1].put(40, 0); return l }},
		"far offset": {lostData, lostData, func(l []request) []request { l[0].put(40, 0xfffffe00); return l }},
		"missing":    {lostData, lostData, func(l []request) []request { return l[1:] }},
		"too short":  {wrongAmount, wrongAmount, func(l []request) []request { l[3].data = l[3].data[:508]; return l }},
		"too long":   {wrongAmount, unexpectedData, func(l []request) []request { l[3].data = data[:516]; return l }},
	} {
		p := r.tcpSession("InitialR2T=No", "FirstBurstLength=2048", "MaxBurstLength=2048")
		try := func(list []request, want [3]byte) {
			t.Log(name, want)
			list = tc.spoil(list)
			p.send(list[:len(list)-1]...)
			p.ping()
			p.send(list[len(list)-1])
			p.expectSense(list[0].itt(), want)
		}
		try(p.solicited(p.writeCommand(0, 0, data, 0), data, 512), tc.solicited)
		p.send(withMore(p.writeCommand(0, 0, data, 0)))
		try(sequence(nil, p.tag, noTag, data, 0, 2048, 512), tc.unsolicited)
	}
	r.expectUnwritten(0, len(data))
}

func TestADataOutWithAWrongTagEndsTheConnection(t *testing.T) {
	r, data := newRig(t, setup{}), pattern(1, 512)
	for _, spoil := range []func(*request){
		func(d *request) { d.bhs[19]++ }, func(d *request) { d.bhs[21]++ }, func(d *request) { d.bhs[23]++ },
		func(d *request) { d.bhs[22] = 0xff }, func(d *request) { d.put(20, 0) },
	} {
		p := r.tcpSession()
		list := p.solicited(p.writeCommand(0, 0, data, 0), data, 512)
		spoil(&list[0])
		p.send(list...)
		p.expectClosed()
	}
	r.expectUnwritten(0, 512)
}

func TestEmptyDataOutsAreTaken(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.tcpSession(bothDigests...), pattern(1, 512)
	full := p.solicited(p.writeCommand(0, 0, data, 0), data, 512)[0]
	first, last := withMore(full), full
	first.data, last.data = nil, nil
	full.put(36, 1)
	last.put(36, 2)
	last.put(40, 512)
	p.send(first, withMore(full), last)
	p.expectSense(full.itt(), [3]byte{})
	r.expectStored(0, data)
}

func TestDataThatWasNotNegotiatedIsRefused(t *testing.T) {
	r, data := newRig(t, setup{}), pattern(1, 1024)
	for _, key := range []string{"ImmediateData=No", "FirstBurstLength=512"} {
		p := r.tcpSession(key)
		p.send(p.writeCommand(0, 0, data, 1024))
		p.expectSense(p.tag, unexpectedData)
	}
	p := r.tcpSession("InitialR2T=Yes")
	p.send(sequence([]request{withMore(p.writeCommand(0, 0, data, 0))}, p.tag, noTag, data, 0, 1024, 1024)...)
	a, _ := p.next()
	if a.bhs[0] == 0x31 {
		a, _ = p.next()
	}
	equal(t, "opcode and reason", [2]byte{a.bhs[0], a.bhs[2]}, [2]byte{0x3f, 4})
	r.expectUnwritten(0, 1024)
}

func TestAWriteThatFailsAtOnceIsAnsweredAfterItsUnsolicitedData(t *testing.T) {
	p, data := newRig(t, setup{}).tcpSession("InitialR2T=No"), pattern(1, 1024)
	write := withMore(p.writeCommand(0, lunSize/blockSize, data, 0))
	p.send(write)
	p.ping()
	p.send(sequence(nil, write.itt(), noTag, data, 0, 1024, 512)...)
	p.expectSense(write.itt(), [3]byte{0x05, 0x21, 0})
}

func TestUnsolicitedDataBeyondTheCDBIsDropped(t *testing.T) {
	r := newRig(t, setup{})
	p, data, cdb := r.tcpSession("InitialR2T=No"), pattern(1, 2048), cdb10(0x2a, 0, 0, 1)
	p.send(sequence([]request{withMore(p.command(dataOut, 2048, cdb[:]...))}, p.tag, noTag, data, 0, 2048, 700)...)
	a := p.expect(0x21, p.tag)
	equal(t, "flags, status and residual", [3]uint32{uint32(a.bhs[1]), uint32(a.bhs[3]), a.u32(44)}, [3]uint32{0x82, 0, 1536})
	r.expectStored(0, data[:512])
	r.expectUnwritten(1, 1536)
}

func TestTheFirstBurstsOfTwoWritesMayInterleave(t *testing.T) {
	r := newRig(t, setup{})
	p, one, two := r.tcpSession("InitialR2T=No"), pattern(1, 1024), pattern(2, 1024)
	first, second := withMore(p.writeCommand(0, 0, one, 0)), withMore(p.writeCommand(0, 2, two, 0))
	a, b := sequence(nil, first.itt(), noTag, one, 0, 1024, 512), sequence(nil, second.itt(), noTag, two, 0, 1024, 512)
	p.send(first, second, a[0], b[0], b[1], a[1])
	p.expect(0x21, first.itt())
	p.expect(0x21, second.itt())
	r.expectStored(0, append(one, two...))
}

func TestUnsolicitedDataBehindAGapEndsTheConnection(t *testing.T) {
	r := newRig(t, setup{})
	p := r.tcpSession("InitialR2T=No")
	p.cmdSN++
	p.send(withMore(p.writeCommand(0, 0, pattern(1, 512), 0)))
	p.expectClosed()
	r.expectLog("came before its turn")
}

func TestEndingAWriteNeedsNoneOfItsDataAndDropsWhatComes(t *testing.T) {
	for name, end := range enders {
		for _, solicited := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " solicited=", solicited), func(t *testing.T) {
				r := newRig(t, setup{})
				p, old, fresh := r.tcpSession("InitialR2T=No"), pattern(1, 1024), pattern(2, 1024)
				victim := p.writeCommand(0, 0, old, 0)
				late := sequence(nil, victim.itt(), noTag, old, 0, 1024, 512)
				if solicited {
					late = p.solicited(victim, old, 512)
				} else {
					p.send(withMore(victim))
				}
				ender := end(p, victim)
				p.send(late[0], ender)
				expectEnded(p, ender)
				if name != "logout" {
					p.run(p.testUnitReady())
					next := p.writeCommand(0, 2, fresh, 0) // it gets the victim's slot, and takes its tag
					next.put(16, victim.itt())
					list := p.solicited(next, fresh, 512)
					p.send(list[0], late[1], list[1])
					p.expectSense(next.itt(), [3]byte{})
					r.expectStored(2, fresh)
				}
				r.expectUnwritten(0, 1024)
			})
		}
	}
}

func TestAResetFencesTheOpenR2TOfAnotherSession(t *testing.T) {
	r := newRig(t, setup{})
	p, other, data := r.tcpSession(), r.other(), pattern(1, 512)
	late := p.solicited(p.writeCommand(0, 0, data, 0), data, 512)
	equal(t, "outcome", other.outcome(other.function(lunReset, 0)), 0)
	p.send(late...)
	equal(t, "status", p.expect(0x21, p.tag).bhs[3], 0x40)
	r.expectUnwritten(0, 512)
}
