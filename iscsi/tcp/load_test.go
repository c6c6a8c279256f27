package tcp

import (
	"bytes"
	"io"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

func TestOneKickIsOneWrite(t *testing.T) {
	s := beforeAKick(t, func(s *script) {
		for i := range uint32(depth) {
			s.queue(i, &iscsi.Transfer{Write: i%8 == 0, Data: random(1024)})
		}
	})
	for range depth {
		s.receive()
	}
	raw, err := s.socket.SyscallConn()
	check(t, err)
	var info *unix.TCPInfo
	check(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	check(t, err)
	if n := info.Data_segs_out - info.Total_retrans; n != 1 {
		t.Errorf("%d commands left in %d segments", depth, n)
	}
}

// The target does one thing at a time, so it reads nothing while it sends data.
// A receiver that waited to send a command or a Data-Out would wait for ever.
func TestMixedLoadOnTinySocketBuffers(t *testing.T) {
	const commands, size = 150, 40 * 512
	data := random(size)
	wires := [2][]byte{data, protect(data)}
	withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
		var transfers [depth]iscsi.Transfer
		for i := range transfers {
			transfers[i] = iscsi.Transfer{Write: i&2 != 0, Data: bytes.Clone(data), Signature: []pi.Signature{{}, type1}[i&1]}
		}
		var started atomic.Int32
		done := make(chan struct{}, commands)
		start := func(s *script, i uint32) {
			if started.Add(1) > commands {
				return
			}
			if !transfers[i].Write {
				clear(transfers[i].Data)
			}
			s.queue(i, &transfers[i])
		}
		s := setup{tiny: true, hook: func(s *script) {
			s.onOutcome = func(o outcome) {
				i := o.header.Get(pdu.ITT)
				if o.Filled != len(wires[i&1]) || !o.PI.OK() || !bytes.Equal(transfers[i].Data, data) {
					t.Errorf("command %d gave %+v, or wrong data", i, o.Placement)
				}
				start(s, i)
				done <- struct{}{}
			}
		}}.login(t, digests)
		for i := range uint32(depth) {
			start(s, i)
		}
		s.mover.Kick()

		for answered := 0; answered < commands; {
			p := s.receive()
			i, off := p.word(16), int(p.word(40))
			wire := wires[i&1]
			switch end := off + len(p.data); {
			case !bytes.Equal(p.data, wire[off:end]):
				t.Fatalf("command %d sent wrong data at %d", i, off)
			case !transfers[i].Write:
				s.send(lay(0x25, final|status, words{16: i}, wire))
				answered++
			case p.head[0] == 0x01:
				s.send(lay(0x31, final, words{16: i, 40: uint32(end), 44: uint32(len(wire) - end)}, nil))
			case end == len(wire):
				s.send(lay(0x21, final, words{16: i}, nil))
				answered++
			}
		}
		for range commands {
			<-done
		}
	})
}

func TestSteadyIOMakesNoAllocation(t *testing.T) {
	withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
		for _, signature := range []pi.Signature{{}, type1} {
			s, data := setup{}.login(t, digests, iscsi.Keys{"InitialR2T": "No"}), random(128<<10)
			wire := data
			if signature.Active() {
				wire = protect(data)
			}
			read, write := &iscsi.Transfer{Data: data, Signature: signature}, &iscsi.Transfer{Write: true, Data: data, Signature: signature}
			readHeader, writeHeader := pdu.Header(command(tag, final, read, nil).head), pdu.Header(command(tag, final, write, nil).head)
			// space has room for the PDUs that carry n bytes.
			space := func(n int) (b []byte) {
				for ; n > 0; n -= 8192 {
					b = append(b, s.encode(packet{data: make([]byte, min(n, 8192))})...)
				}
				return b
			}
			header, first, rest := s.encode(packet{}), space(64<<10), space(len(wire)-64<<10)
			in, ready, good := s.encode(dataIn(final|status, 0, 0, wire)), s.encode(r2t(1, 0, 64<<10, uint32(len(wire)-64<<10))), s.encode(response(nil))
			exchange := func(request, answer []byte) {
				_, err := io.ReadFull(s.target, request)
				check(t, err)
				s.write(answer)
			}
			if n := testing.AllocsPerRun(50, func() {
				s.mover.Command(&writeHeader, nil, write)
				s.mover.Kick()
				exchange(first, ready)
				exchange(rest, good)
				<-s.outcomes
				s.mover.Command(&readHeader, nil, read)
				s.mover.Kick()
				exchange(header, in)
				<-s.outcomes
			}); n != 0 {
				t.Errorf("a write and a read make %v allocations (PI: %v)", n, signature.Active())
			}
		}
	})
}
