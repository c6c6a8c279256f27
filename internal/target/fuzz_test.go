package target

import (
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
	rigs := map[bool]*rig{
		false: newRig(f, setup{noSpy: true}),
		true:  newRig(f, setup{noSpy: true, piType: pi.Type1}),
	}
	rigs[true].disk.slow.Store(true)
	source, sink := make([]byte, 64<<10), make([]byte, 64<<10)

	f.Fuzz(func(t *testing.T, withPI bool, b []byte) {
		p := rigs[withPI].ready(dial(t, rigs[withPI].Addr(), likeLibiscsi))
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
