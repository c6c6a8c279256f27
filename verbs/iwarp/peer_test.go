package iwarp

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

// The scripted peer spells out its bytes, and shares no codec with the provider.

const (
	reqHex = "4d504120494420526571204672616d65"
	repHex = "4d504120494420526570204672616d65"

	emptyWriteHex = "000e c140 00000001 0000000000000000 ebd34c5f"
)

// unhex formats its arguments and decodes the result, ignoring spaces.
func unhex(format string, args ...any) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(fmt.Sprintf(format, args...), " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func writeSeg(key verbs.Key, addr uint64, data []byte) []byte {
	return append(unhex("c140 %08x %016x", key, addr), data...)
}

func responseSeg(key verbs.Key, addr uint64, data []byte) []byte {
	return append(unhex("c142 %08x %016x", key, addr), data...)
}

func sendSeg(msn uint32, data []byte) []byte {
	return append(unhex("4143 00000000 00000000 %08x 00000000", msn), data...)
}

func invalidateSeg(msn uint32, key verbs.Key) []byte {
	return unhex("4144 %08x 00000000 %08x 00000000", key, msn)
}

// The peer's own buffer, which it names in its Reads and we in ours.
const (
	peerKey  = 0xabcdef01
	peerAddr = 0xffff888000001000
)

func readSeg(msn uint32, key verbs.Key, addr uint64, size int) []byte {
	return unhex("4141 00000000 00000001 %08x 00000000 %08x %016x %08x %08x %016x", msn, peerKey, uint64(peerAddr), size, key, addr)
}

// with returns seg with the bytes from offset at on replaced.
func with(seg []byte, at int, hexBytes string) []byte {
	seg = bytes.Clone(seg)
	copy(seg[at:], unhex("%s", hexBytes))
	return seg
}

// more clears a segment's last flag.
func more(seg []byte) []byte { return append([]byte{seg[0] &^ 0x40}, seg[1:]...) }

func framed(segs ...[]byte) (stream []byte) {
	for _, seg := range segs {
		b := append(binary.BigEndian.AppendUint16(nil, uint16(len(seg))), seg...)
		for len(b)%4 != 0 {
			b = append(b, 0)
		}
		stream = append(stream, b...)
		stream = binary.LittleEndian.AppendUint32(stream, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	}
	return stream
}

type peer struct {
	*net.TCPConn
	t testing.TB

	markers bool // we have required them
	at      int  // the bytes of FPDUs so far, if so
	longest int  // FPDU
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newPeer(t testing.TB, c net.Conn) *peer {
	t.Cleanup(func() { c.Close() })
	if err := c.SetDeadline(time.Now().Add(verbstest.Patience)); err != nil {
		t.Fatal(err)
	}
	return &peer{TCPConn: c.(*net.TCPConn), t: t}
}

// control adjusts a new socket.
type control = func(network, address string, raw syscall.RawConn) error

// withMSS has a socket announce that MSS, as on a network.
func withMSS(mss int) control {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, mss)
		}), err)
	}
}

// smallBuffers gives a socket 4 KiB each way, and segments that fit them.
func smallBuffers(_, _ string, raw syscall.RawConn) (err error) {
	return errors.Join(raw.Control(func(fd uintptr) {
		err = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4096),
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096),
			syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1024))
	}), err)
}

func testSide() verbstest.Side {
	return verbstest.Side{
		Config: verbs.Config{SendQueue: 16, Receives: 16, SendLen: 70000, ReceiveLen: 70000, Regions: 4, RegionLen: 64 << 20},
		Params: verbs.Params{IRD: 4, ORD: 2},
	}
}

// resolved returns an end that is open towards a listening peer.
func resolved(t testing.TB, side verbstest.Side) (*verbstest.End, *peer) {
	t.Helper()
	l := must(net.Listen("tcp", loopback))
	defer l.Close()
	e := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), side)
	return e, newPeer(t, must(l.Accept()))
}

// connected returns an established end and its peer.
func connected(t testing.TB, side verbstest.Side) (*verbstest.End, *peer) {
	t.Helper()
	e, p := resolved(t, side)
	p.welcome(e, side)
	return e, p
}

func (p *peer) welcome(e *verbstest.End, side verbstest.Side) {
	p.t.Helper()
	wait := e.Start(side.Params)
	p.take(24)
	p.put(unhex(repHex + "5002 0004 0080 0000"))
	if err := wait(); err != nil {
		p.t.Fatal(err)
	}
	p.expect(unhex(emptyWriteHex))
}

// calling returns a peer that has sent these bytes to l.
func calling(t testing.TB, l verbs.Listener, request []byte) *peer {
	t.Helper()
	p := newPeer(t, must(net.Dial("tcp", l.Addr().String())))
	p.put(request)
	return p
}

func (p *peer) put(b []byte) {
	p.t.Helper()
	if _, err := p.Write(b); err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) send(segs ...[]byte) {
	p.t.Helper()
	p.put(framed(segs...))
}

func (p *peer) take(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	if _, err := io.ReadFull(p, b); err != nil {
		p.t.Fatalf("reading %d bytes: %v", n, err)
	}
	return b
}

func (p *peer) expect(want []byte) {
	p.t.Helper()
	if got := p.take(len(want)); !bytes.Equal(got, want) {
		p.t.Fatalf("got  %.100x\nwant %.100x", got, want)
	}
}

// segment returns the next segment, whose length, pad, markers and CRC must be right.
func (p *peer) segment() []byte {
	p.t.Helper()
	var wire, fpdu []byte
	lengthAt := 0
	take := func(n int) { // a multiple of 4
		for n > 0 {
			part := n
			if p.markers {
				if p.at%512 == 0 {
					if len(wire) == 0 {
						lengthAt = 4
					}
					marker := unhex("0000 %04x", max(len(wire)-lengthAt, 0))
					p.expect(marker)
					wire, p.at = append(wire, marker...), p.at+4
				}
				part = min(n, 512-p.at%512)
			}
			b := p.take(part)
			wire, fpdu, p.at, n = append(wire, b...), append(fpdu, b...), p.at+part, n-part
		}
	}
	take(4)
	n := int(binary.BigEndian.Uint16(fpdu))
	take((2 + n + 3) &^ 3)
	seg, crc := fpdu[2:2+n], len(wire)-4
	if n > 64768 || !bytes.HasPrefix(framed(seg), fpdu[:len(fpdu)-4]) ||
		binary.LittleEndian.Uint32(wire[crc:]) != crc32.Checksum(wire[:crc], crc32.MakeTable(crc32.Castagnoli)) {
		p.t.Fatalf("bad FPDU %.40x", wire)
	}
	p.longest = max(p.longest, len(wire))
	return seg
}

// tagged returns the payload of the next message, which must go to the peer's
// buffer, in order and with no other in between.
func (p *peer) tagged(opcode byte) (data []byte) {
	p.t.Helper()
	for {
		seg := p.segment()
		want := unhex("%02x %02x %08x %016x", 0x81|seg[0]&0x40, 0x40|opcode, peerKey, peerAddr+uint64(len(data)))
		if !bytes.HasPrefix(seg, want) {
			p.t.Fatalf("got the header %.14x, want %x", seg, want)
		}
		data = append(data, seg[14:]...)
		if seg[0]&0x40 != 0 {
			return data
		}
		if len(data)%4 != 0 {
			p.t.Errorf("a message is cut at byte %d", len(data))
		}
	}
}

// expectEnd checks that no further byte comes, and returns how the stream ends.
func (p *peer) expectEnd() error {
	p.t.Helper()
	b, err := io.ReadAll(p)
	if len(b) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
		p.t.Errorf("got %.40x and %v, want the end of the stream", b, err)
	}
	p.Close()
	return err
}

// expectTerminate skips Read Responses up to a Terminate with these first two
// bytes, which must be the last message. It returns the rest of the payload.
func (p *peer) expectTerminate(code string) []byte {
	p.t.Helper()
	seg := p.segment()
	for seg[1] == 0x42 {
		seg = p.segment()
	}
	rest, ok := bytes.CutPrefix(seg, unhex("4147 00000000 00000002 00000001 00000000 %s", code))
	if !ok {
		p.t.Fatalf("got %.60x, want a Terminate with %s", seg, code)
	}
	_ = p.expectEnd()
	return rest
}

// wantCause waits for the end of the link, whose cause must mention text.
func wantCause(t testing.TB, e *verbstest.End, text string) {
	t.Helper()
	if err := e.Cause(); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("cause = %v, want one with %q", err, text)
	}
}

func wantSame(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes %.32x, want %d bytes %.32x", what, len(got), got, len(want), want)
	}
}

// huge is more than the buffers of two sockets hold, so a peer that does not
// read stalls a transfer of it. Nothing writes to it.
var huge = make([]byte, 64<<20)

func readWR(r verbs.Region, id uint64) verbs.WR {
	return verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: peerKey, RemoteAddr: peerAddr, Signal: id != 0, ID: id}
}

func writeWR(data []byte) verbs.WR {
	return verbs.WR{Op: verbs.OpWrite, Local: [][]byte{data}, RemoteKey: peerKey, RemoteAddr: peerAddr}
}

func signalled(wr verbs.WR, id uint64) verbs.WR {
	wr.Signal, wr.ID = true, id
	return wr
}

// ourRead is the FPDU that asks for w to be filled from the peer's buffer.
func ourRead(msn int, w verbs.Window) []byte {
	return framed(unhex("4141 00000000 00000001 %08x 00000000 %08x %016x %08x %08x %016x", msn, w.Key, w.Base, w.Len, peerKey, uint64(peerAddr)))
}
