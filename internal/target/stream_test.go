package target

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

// The scripted initiator over TCP. It has no goroutine of its own, so it reads
// only when a test does.

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type stream struct {
	net.Conn
	in                       *bufio.Reader
	headerDigest, dataDigest bool
	frame, out               []byte
}

func dialTCP(t testing.TB, d net.Dialer, addr string) *peer {
	t.Helper()
	c, err := d.Dial("tcp", addr)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	check(t, c.SetDeadline(time.Now().Add(patience)))
	return &peer{t: t, stream: &stream{Conn: c, in: bufio.NewReader(c)}, name: "iqn.2026-01.test:initiator", isid: 1, cmdSN: firstCmdSN}
}

func (r *rig) dialTCP() *peer { return dialTCP(r.t, net.Dialer{}, r.TCPAddr().String()) }

// tcpSession is session for TCP.
func (r *rig) tcpSession(pairs ...string) *peer { return r.readyTCP(r.dialTCP(), pairs...) }

func (r *rig) readyTCP(p *peer, pairs ...string) *peer {
	keys := keysOf(p.login(pairs...).data)
	p.stream.headerDigest, p.stream.dataDigest = keys["HeaderDigest"] == "CRC32C", keys["DataDigest"] == "CRC32C"
	p.run(p.testUnitReady())
	return p
}

// onBoth runs a test with a way to connect over each transport.
func onBoth(t *testing.T, s setup, test func(t *testing.T, r *rig, dial func() *peer)) {
	for name, dial := range map[string]func(*rig) *peer{"iSER": (*rig).dial, "TCP": (*rig).dialTCP} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, s)
			test(t, r, func() *peer { return dial(r) })
		})
	}
}

func padded(n int) int { return (n + 3) / 4 * 4 }

func appendDigest(b []byte, from int, on bool) []byte {
	if !on || from == len(b) {
		return b
	}
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b[from:], castagnoli))
}

// encode returns the bytes of the requests, which are valid until the next call.
func (s *stream) encode(requests ...request) []byte {
	b := s.out[:0]
	for _, r := range requests {
		r.put(4, uint32(len(r.ahs)/4<<24|len(r.data)))
		b = appendDigest(append(append(b, r.bhs[:]...), r.ahs...), len(b), s.headerDigest)
		b = appendDigest(append(append(b, r.data...), "\x00\x00\x00"[:-len(r.data)&3]...), len(b), s.dataDigest)
	}
	s.out = b
	return b
}

// sendBytes ignores a lost connection, since several tests are about that.
func (p *peer) sendBytes(b []byte) {
	if _, err := p.stream.Write(b); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the target has stopped reading")
	}
}

func (p *peer) sendTCP(requests []request) { p.sendBytes(p.stream.encode(requests...)) }

// segment reads n bytes with their padding and digest, which are valid until the next call.
func (p *peer) segment(n int, digest bool) ([]byte, bool) {
	s, size := p.stream, padded(n)
	if digest {
		size += 4
	}
	s.frame = slices.Grow(s.frame[:0], size)[:size]
	if _, err := io.ReadFull(s.in, s.frame); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the target neither answered nor closed the connection")
	} else if err != nil {
		return nil, false
	}
	if digest && binary.LittleEndian.Uint32(s.frame[size-4:]) != crc32.Checksum(s.frame[:size-4], castagnoli) {
		p.t.Fatal("the target sent a wrong digest")
	}
	return s.frame[:n], true
}

func (p *peer) nextTCP() (a answer, ok bool) {
	header, ok := p.segment(48, p.stream.headerDigest)
	if copy(a.bhs[:], header); ok && a.dataLen() > 0 {
		a.data, ok = p.segment(a.dataLen(), p.stream.dataDigest)
	}
	return a, ok
}

func (p *peer) readCommand(protect byte, lba, n int) request {
	cdb := cdb10(0x28, protect, lba, n/stride(protect))
	return p.command(dataIn, n, cdb[:]...)
}

// writeCommand carries the first bytes of data.
func (p *peer) writeCommand(protect byte, lba int, data []byte, immediate int) request {
	cdb := cdb10(0x2a, protect, lba, len(data)/stride(protect))
	r := p.command(dataOut, len(data), cdb[:]...)
	r.data = data[:immediate]
	return r
}

// withMore clears a command's F bit.
func withMore(r request) request {
	r.bhs[1] &^= 0x80
	return r
}

// sequence appends the Data-Out PDUs for data[from:to], each of up to cut bytes.
func sequence(list []request, itt, ttt uint32, data []byte, from, to, cut int) []request {
	for sn := uint32(0); from < to; sn, from = sn+1, from+cut {
		r := request{bhs: bhs{0x05}, data: data[from:min(from+cut, to)]}
		if from+cut >= to {
			r.bhs[1] = 0x80
		}
		r.put(16, itt)
		r.put(20, ttt)
		r.put(36, sn)
		r.put(40, uint32(from))
		list = append(list, r)
	}
	return list
}

// supply appends the Data-Out PDUs that an R2T asks for.
func supply(list []request, r2t *answer, data []byte, cut int) []request {
	from := int(r2t.u32(40))
	return sequence(list, r2t.itt(), r2t.u32(20), data, from, from+int(r2t.u32(44)), cut)
}

// solicited sends a write, and returns the Data-Out PDUs that its R2T asks for.
func (p *peer) solicited(write request, data []byte, cut int) []request {
	p.send(write)
	r2t := p.expect(0x31, write.itt())
	return supply(nil, &r2t, data, cut)
}

// finish serves one command until its status comes. data is the source or the sink.
func (p *peer) finish(itt uint32, data []byte, cut int) result {
	var few [4]request
	for filled := 0; ; {
		switch a, _ := p.next(); {
		case a.itt() != itt:
			p.t.Fatalf("got opcode %#x for task %#x, want task %#x", a.bhs[0], a.itt(), itt)
		case a.bhs[0] == 0x31:
			p.send(supply(few[:0], &a, data, cut)...)
		case a.bhs[0] == 0x25:
			if filled += copy(data[a.u32(40):], a.data); a.bhs[1]&0x01 != 0 {
				return result{a, filled}
			}
		default:
			return result{a, filled}
		}
	}
}

// mustMove sends a command, which has to succeed with no residual.
func (p *peer) mustMove(r request, data []byte) {
	p.send(r)
	if res := p.finish(r.itt(), data, 256<<10); res.status() != 0 || res.bhs[1]&0x06 != 0 {
		p.t.Helper()
		p.t.Fatalf("status %#x, sense %x, flags %#x", res.status(), res.sense(), res.bhs[1])
	}
}

// expectSense waits for a command's response, and checks that the session goes on.
func (p *peer) expectSense(itt uint32, want [3]byte) {
	p.t.Helper()
	res := result{answer: p.expect(0x21, itt)}
	equal(p.t, "sense", res.sense(), want)
	p.ping()
}
