package target

import (
	"net"
	"runtime"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// script encodes requests as FuzzSession takes them: each Send behind its length.
func script(requests ...request) []byte {
	var b []byte
	for _, r := range requests {
		msg := r.appendTo(nil)
		b = append(be.AppendUint16(b, uint16(len(msg))), msg...)
	}
	return b
}

// FuzzSession sends any messages after a login. The target must survive them,
// and then either log the initiator out or have dropped it.
func FuzzSession(f *testing.F) {
	p := &peer{cmdSN: firstCmdSN + 2}
	readCDB, writeCDB := cdb10(0x28, 0, 1, 2), cdb10(0x2a, 0, 1, 2)
	read, write, lost := p.command(dataIn, 1024, readCDB[:]...), p.command(dataOut, 1024, writeCDB[:]...), p.testUnitReady()
	read.read.Key, write.write.Key = 1, 1
	for _, withPI := range []bool{false, true} {
		f.Add(withPI, script(read, write, p.nop([]byte("ping")), p.function(lunReset, 0), lost))
		f.Add(withPI, script(write, p.abort(read), p.abort(write), p.function(clearTaskSet, 0), p.abort(lost)))
		write.data = make([]byte, 100)
	}
	p.cmdSN = firstCmdSN + 2
	f.Add(true, script(p.inline(1, 1, protected(pattern(1, 1024), 1)), p.inline(0, 1, pattern(1, 1024))))
	rigs := map[bool]*rig{
		false: newRig(f, setup{noSpy: true}),
		true:  newRig(f, setup{noSpy: true, piType: pi.Type1}),
	}
	rigs[true].disk.slow.Store(true)
	source, sink := make([]byte, 64<<10), make([]byte, 64<<10)

	f.Fuzz(func(t *testing.T, withPI bool, b []byte) {
		p := rigs[withPI].ready(dial(t, rigs[withPI].Addr(), likeLibiscsi), inlineKey+"=8320")
		out, in := p.expose(source, verbs.RemoteRead), p.expose(sink, verbs.LocalWrite|verbs.RemoteWrite)
		keys := (&request{write: out, read: in}).appendTo(nil)[4:28]
		for sent := 0; len(b) >= 2 && sent < 200; sent++ {
			n := min(int(be.Uint16(b)), len(b)-2)
			msg := append([]byte(nil), b[2:2+n]...)
			if b = b[2+n:]; n >= 28 {
				copy(msg[4:], keys) // no fuzzer would guess them
			}
			p.queueRaw(msg)
		}
		p.send(p.logout(0))
		for a, ok := p.next(); ok; a, ok = p.next() {
			if a.dataLen() > 128 || a.window() > 128 {
				t.Fatalf("opcode %#x has %d bytes of data and a window of %d", a.bhs[0], a.dataLen(), a.window())
			}
		}
	})
}

// FuzzStream sends any bytes over TCP, after a login for a session of either kind.
// The target must survive them, and close the connection when the initiator does.
func FuzzStream(f *testing.F) {
	p, wire := &peer{cmdSN: firstCmdSN + 1}, protected(pattern(1, 2*blockSize), 1)
	write := p.writeCommand(1, 1, wire, 100)
	unsolicited := sequence([]request{withMore(write)}, write.itt(), noTag, wire, 100, 512, 300)
	const firstTTT = 1 << 16
	for _, list := range [][]request{
		append(sequence(unsolicited, write.itt(), firstTTT, wire, 512, len(wire), 300), p.readCommand(1, 1, len(wire))),
		{write, p.abort(write), p.nop([]byte("ping")), p.function(lunReset, 0), p.logout(0)},
	} {
		f.Add(false, new(stream).encode(list...))
	}
	p.cmdSN = firstCmdSN
	f.Add(true, new(stream).encode(p.textRequest(0x40, noTag, []byte("X-a=1\x00Send")), p.textRequest(0x80, 1, text("Targets=All"))))
	r := newRig(f, setup{noSpy: true, piType: pi.Type1})

	f.Fuzz(func(t *testing.T, discovery bool, b []byte) {
		p := dialTCP(t, net.Dialer{}, r.TCPAddr().String())
		keys := []string{"InitialR2T=No", "FirstBurstLength=512", "MaxBurstLength=1024", "MaxRecvDataSegmentLength=512"}
		if discovery {
			p.discover(keys...)
		} else {
			r.readyTCP(p, keys...)
		}
		// One PDU at a time, so that an R2T can be out before its data comes.
		for len(b) > 0 {
			var h bhs
			copy(h[:], b)
			n := min(48+4*int(h[4])+padded(h.dataLen()), len(b))
			p.sendBytes(b[:n])
			b = b[n:]
			runtime.Gosched()
		}
		_ = p.stream.Conn.(*net.TCPConn).CloseWrite()
		for a, ok := p.next(); ok; a, ok = p.next() {
			if a.dataLen() > 512 || a.window() > 128 || discovery && (a.bhs[0] == 0x21 || a.bhs[0] == 0x25) {
				t.Fatalf("a wrong answer: %x", a.bhs)
			}
		}
	})
}
