package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	be          = binary.BigEndian
	errTestOver = errors.New("the test is over")
	bothDigests = iscsi.Keys{"HeaderDigest": "CRC32C", "DataDigest": "CRC32C"}
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b)
	return b
}

// words are the 32-bit fields of a header, by offset (RFC 7143, section 11).
type words map[int]uint32

// packet is a PDU that is laid out by hand.
type packet struct {
	head      [48]byte
	ahs, data []byte
}

func lay(opcode, flags byte, fields words, data []byte) packet {
	p := packet{head: [48]byte{opcode, flags}, data: data}
	be.PutUint32(p.head[4:], uint32(len(data)))
	for at, value := range fields {
		be.PutUint32(p.head[at:], value)
	}
	return p
}

func (p packet) word(at int) uint32 { return be.Uint32(p.head[at:]) }

const (
	tag       = 0x00070002 // the ITT of the scripts' command
	lun       = 0x41230000 // the first half of its LUN
	expStatSN = 900
	final     = 0x80
	status    = 0x01
)

func dataIn(flags byte, sn, off uint32, data []byte) packet {
	return lay(0x25, flags, words{16: tag, 20: 0xffffffff, 36: sn, 40: off}, data)
}

func r2t(ttt, sn, off, n uint32) packet {
	return lay(0x31, final, words{8: lun, 16: tag, 20: ttt, 24: expStatSN + 1, 36: sn, 40: off, 44: n}, nil)
}

func response(data []byte) packet { return lay(0x21, final, words{16: tag}, data) }

func ping() packet { return lay(0x20, final, words{16: 0xffffffff, 20: 0xffffffff}, nil) }

// outcome is a call of Receiver.Response.
type outcome struct {
	header pdu.Header
	sense  []byte
	iscsi.Placement
}

// script has a datamover between a session and a target, and the test plays both.
type script struct {
	t      testing.TB
	mover  iscsi.Datamover
	socket *net.TCPConn // the datamover's
	target net.Conn
	keys   iscsi.Keys // the digests that the target uses now

	controls  chan pdu.Header
	outcomes  chan outcome
	closed    chan struct{}
	cause     error
	onControl func(*pdu.Header)
	onOutcome func(outcome)
}

func (s *script) Control(h *pdu.Header, _ []byte) error {
	s.onControl(h)
	return nil
}

func (s *script) Response(h *pdu.Header, sense []byte, p iscsi.Placement) error {
	s.onOutcome(outcome{*h, bytes.Clone(sense), p})
	return nil
}

func (s *script) BatchEnd() {}

func (s *script) Closed(cause error) {
	s.cause = cause
	close(s.closed)
}

// tinyBuffers gives a socket 4 KiB each way, and segments that fit in them.
func tinyBuffers(_, _ string, raw syscall.RawConn) (err error) {
	return errors.Join(raw.Control(func(fd uintptr) {
		err = errors.Join(
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4096),
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096),
			syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1024))
	}), err)
}

// setup changes a script before its datamover starts.
type setup struct {
	dialer Dialer
	tiny   bool
	hook   func(*script)
}

const depth = 32

func (u setup) connect(t testing.TB) *script {
	t.Helper()
	var listen net.ListenConfig
	var dial net.Dialer
	listen.SetMultipathTCP(false)
	if u.tiny {
		listen.Control, dial.Control = tinyBuffers, tinyBuffers
	}
	l, err := listen.Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	socket, err := dial.Dial("tcp", l.Addr().String())
	check(t, err)
	s := &script{
		t: t, socket: socket.(*net.TCPConn),
		controls: make(chan pdu.Header, 1024), outcomes: make(chan outcome, depth), closed: make(chan struct{}),
	}
	s.onControl = func(h *pdu.Header) { s.controls <- *h }
	s.onOutcome = func(o outcome) { s.outcomes <- o }
	if u.hook != nil {
		u.hook(s)
	}
	s.target, err = l.Accept()
	check(t, err)
	check(t, s.target.SetDeadline(time.Now().Add(time.Minute)))
	s.mover, err = u.dialer.open(s.socket, iscsi.Limits{Depth: depth, MaxTransfer: 4 << 20}, s)
	check(t, err)
	t.Cleanup(func() {
		s.mover.Close(errTestOver)
		<-s.closed
		s.target.Close()
	})
	return s
}

func finalLogin() packet { return lay(0x23, 0x87, nil, nil) }

// login returns a script whose login has settled these keys.
func (u setup) login(t testing.TB, keys ...iscsi.Keys) *script {
	t.Helper()
	s, result := u.connect(t), iscsi.Keys{}
	for _, k := range keys {
		maps.Copy(result, k)
	}
	s.send(finalLogin())
	<-s.controls
	check(t, s.mover.Start(result, false))
	s.keys = result
	return s
}

// on is a hook that runs f, on the receiving goroutine, for each PDU of that kind.
func on(op pdu.Opcode, f func(*script)) func(*script) {
	return func(s *script) {
		s.onControl = func(h *pdu.Header) {
			if h.Opcode() == op {
				f(s)
			} else {
				s.controls <- *h
			}
		}
	}
}

// beforeAKick logs in and runs f where no kick can interrupt it and one follows.
func beforeAKick(t *testing.T, f func(*script)) *script {
	s := setup{hook: on(pdu.OpNOPIn, f)}.login(t)
	s.send(ping())
	return s
}

func (s *script) withDigest(key string, b []byte) []byte {
	if s.keys[key] == "" || len(b) == 0 {
		return b
	}
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}

func (s *script) encode(packets ...packet) (b []byte) {
	for _, p := range packets {
		b = append(b, s.withDigest("HeaderDigest", append(p.head[:], p.ahs...))...)
		b = append(b, s.withDigest("DataDigest", append(bytes.Clone(p.data), make([]byte, -len(p.data)&3)...))...)
	}
	return b
}

// write ignores an error: the datamover may hang up halfway, and the test checks why.
func (s *script) write(b []byte) { _, _ = s.target.Write(b) }

func (s *script) send(packets ...packet) { s.write(s.encode(packets...)) }

// receive reads a PDU, and checks its padding and digests.
func (s *script) receive() (p packet) {
	s.t.Helper()
	var raw []byte
	next := func(n int) []byte {
		b := make([]byte, n)
		_, err := io.ReadFull(s.target, b)
		check(s.t, err)
		raw = append(raw, b...)
		return b
	}
	p.head = [48]byte(next(48))
	p.ahs = next(4 * int(p.head[4]))
	if s.keys["HeaderDigest"] != "" {
		next(4)
	}
	p.data = next(int(p.word(4) & 0xffffff))
	want := s.encode(p)
	if next(len(want) - len(raw)); !bytes.Equal(raw, want) {
		s.t.Fatalf("the padding or a digest is wrong behind % x", p.head)
	}
	return p
}

func (s *script) expect(want ...packet) {
	s.t.Helper()
	for _, w := range want {
		if got := s.receive(); got.head != w.head || !bytes.Equal(got.ahs, w.ahs) || !bytes.Equal(got.data, w.data) {
			s.t.Fatalf("the PDU or its data is wrong\n got % x\nwant % x", got.head, w.head)
		}
	}
}

// expectSilence checks that the datamover has queued nothing more.
func (s *script) expectSilence() {
	s.t.Helper()
	s.mover.Send(&pdu.Header{0x40, final}, nil)
	s.mover.Kick()
	s.expect(lay(0x40, final, nil, nil))
}

// sync waits until the datamover has taken in all that was sent.
func (s *script) sync() {
	s.t.Helper()
	s.send(ping())
	select {
	case <-s.controls:
	case <-s.closed:
		s.t.Fatal(s.cause)
	}
}

func command(itt uint32, flags byte, t *iscsi.Transfer, immediate []byte) packet {
	direction := byte(0x40)
	if t.Write {
		direction = 0x20
	}
	return lay(0x01, flags|direction, words{8: lun, 16: itt, 20: uint32(t.WireLen()), 28: expStatSN}, immediate)
}

func (s *script) queue(itt uint32, t *iscsi.Transfer) {
	h := pdu.Header(command(itt, final, t, nil).head)
	s.mover.Command(&h, nil, t)
}

func (s *script) submit(t *iscsi.Transfer) {
	s.queue(tag, t)
	s.mover.Kick()
}

func (s *script) outcome() outcome {
	s.t.Helper()
	select {
	case o := <-s.outcomes:
		return o
	case <-s.closed:
		s.t.Fatal(s.cause)
	case <-time.After(time.Minute):
		s.t.Fatal("no response was delivered")
	}
	return outcome{}
}

// expectEnd checks that the connection ends for that reason, with no response delivered.
func (s *script) expectEnd(reason string) {
	s.t.Helper()
	select {
	case <-s.closed:
	case <-time.After(time.Minute):
		s.t.Fatalf("the connection goes on, want %q", reason)
	}
	if s.cause == nil || !strings.Contains(s.cause.Error(), reason) || len(s.outcomes) > 0 {
		s.t.Errorf("%d responses, and the end was %q; want none and %q", len(s.outcomes), s.cause, reason)
	}
}
