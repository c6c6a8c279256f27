package tcpwire

import (
	"bytes"
	"encoding/binary"
	"flag"
	"hash/crc32"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var both = Digests{Header: true, Data: true}

// packet is a PDU as the tests see it.
type packet struct {
	header    pdu.Header
	ahs, data []byte
}

// bytes lays p out as RFC 7143, 11.2 does.
func (p packet) bytes(d Digests) []byte {
	digest := func(b []byte, on bool) []byte {
		if !on || len(b) == 0 {
			return b
		}
		return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
	}
	binary.BigEndian.PutUint32(p.header[4:], uint32(len(p.ahs)/4<<24|len(p.data)))
	padded := append(bytes.Clone(p.data), make([]byte, (4-len(p.data)%4)%4)...)
	return append(digest(append(p.header[:], p.ahs...), d.Header), digest(padded, d.Data)...)
}

// route is how data passes between the socket and memory. The recorder finds it in the LUN field.
type route uint64

const (
	buffered route = iota
	inPlace
	viewed
)

func (r route) payload(b []byte) Payload {
	if r != viewed {
		return Payload{Bytes: b, Len: len(b)}
	}
	v := new(wirebuf.View)
	if err := v.Reset([][]byte{b}, 0, nil, &pi.Signature{}); err != nil {
		panic(err)
	}
	return Payload{View: v, Len: len(b)}
}

// recorder is a Handler that keeps what it is given.
type recorder struct {
	got     []packet
	batches int
	sink    []byte
}

func (r *recorder) Header(h *pdu.Header, _ []byte) (Payload, error) {
	if r.sink = nil; route(h.LUN()) == buffered || h.DataLen() > 1<<20 {
		return Payload{}, nil
	}
	r.sink = make([]byte, h.DataLen())
	return route(h.LUN()).payload(r.sink), nil
}

func (r *recorder) PDU(h *pdu.Header, ahs, data []byte) error {
	r.got = append(r.got, packet{*h, bytes.Clone(ahs), append(r.sink, data...)})
	return nil
}

func (r *recorder) BatchEnd()     { r.batches++ }
func (r *recorder) Sent([]uint64) {}

// socketless returns a receiver that the test feeds.
func socketless(d Digests) (*receiver, *recorder) {
	rec := new(recorder)
	c := &Conn{handler: rec, cfg: Config{First: pdu.OpCommand}}
	c.SetDigests(d)
	return newReceiver(c), rec
}

// feed plays the socket, whose reads have at most cut() bytes each.
func feed(r *receiver, stream []byte, cut func() int) error {
	for len(stream) > 0 {
		part := stream[:min(cut(), len(stream))]
		first, second := r.Space()
		n := copy(first, part)
		n += copy(second, part[n:])
		if _, err := r.Received(n); err != nil {
			return err
		}
		stream = stream[n:]
	}
	return nil
}

func uncut() int { return 1 << 30 }

// connect returns a running Conn, its peer, and where the result of Run comes.
func connect(t *testing.T) (*Conn, *net.TCPConn, <-chan error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	far, err := l.Accept()
	check(t, err)
	check(t, far.SetDeadline(time.Now().Add(time.Minute)))
	c, err := New(near.(*net.TCPConn), Config{First: pdu.OpCommand, MaxQueue: 64}, new(recorder))
	check(t, err)
	end := make(chan error, 1)
	go func() {
		end <- c.Run()
		close(end)
	}()
	t.Cleanup(func() {
		far.Close()
		c.Close(net.ErrClosed)
		for range end {
		}
	})
	return c, far.(*net.TCPConn), end
}
