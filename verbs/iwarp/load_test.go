package iwarp

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

// The load is iSER in outline. A command names a window, the other end fills it
// or reads it, and its response invalidates the key. Each node does both parts.
const (
	loadDepth   = 8
	loadMaxLen  = 1 << 20
	loadMessage = 24
)

const (
	kindGet = iota
	kindPut
	kindResponse
)

// node is a Handler that allocates nothing.
type node struct {
	verbs.Conn
	t      testing.TB
	signed bool
	verify bool
	packed bool   // it takes its peer for an adapter
	want   []byte // every transfer is a prefix of it
	ready  chan struct{}
	closed chan struct{}

	issued [loadDepth]slot // in the first regions
	served [loadDepth]slot // in the others, by the peer's slot
}

type slot struct {
	buf     []byte
	n       int
	key     verbs.Key
	done    chan struct{}
	mapping verbs.Mapping
	data    [1][]byte
	msg     [loadMessage]byte
	local   [1][]byte
	chain   [3]verbs.WR
}

func newNode(t testing.TB, signed, verify bool) *node {
	n := &node{
		t: t, signed: signed, verify: verify, want: verbstest.Pattern(loadMaxLen),
		ready: make(chan struct{}), closed: make(chan struct{}),
	}
	for i := range loadDepth {
		n.issued[i] = slot{buf: make([]byte, loadMaxLen), done: make(chan struct{}, 1)}
		n.served[i] = slot{buf: make([]byte, loadMaxLen)}
	}
	return n
}

func (n *node) side() verbstest.Side {
	return verbstest.Side{
		Config: verbs.Config{
			SendQueue: 6 * loadDepth, Receives: 2 * loadDepth, SendLen: loadMessage, ReceiveLen: loadMessage,
			Regions: 2 * loadDepth, RegionLen: 2 * loadMaxLen,
		},
		Params:  verbs.Params{IRD: 4, ORD: 4},
		Handler: n,
	}
}

// join connects two nodes, over sockets that control has adjusted.
func join(t testing.TB, a, b *node, control control) {
	config, dialer := net.ListenConfig{Control: control}, net.Dialer{Control: control}
	config.SetMultipathTCP(false)
	l := newListener(must(config.Listen(t.Context(), "tcp", loopback)), verbstest.Patience)
	defer l.Close()
	e := &endpoint{tcp: must(dialer.Dial("tcp", l.Addr().String())).(*net.TCPConn)}
	client, server := verbstest.Join(t, e, l, a.side(), b.side())
	a.Conn, b.Conn = client.Conn, server.Conn
	for _, n := range []*node{a, b} {
		if c := n.Conn.(*conn); n.packed {
			c.mu.Lock()
			c.tx.packer = newPacker(c.sock)
			c.mu.Unlock()
		}
	}
	close(a.ready)
	close(b.ready)
}

func (n *node) point(s *slot, r verbs.Region, inbound bool) verbs.Window {
	s.data[0] = n.want[:s.n]
	m := verbs.Mapping{Data: s.data[:], Access: verbs.RemoteRead, Tag: s.mapping.Tag + 1}
	if inbound {
		s.data[0], m.Access = s.buf[:s.n], verbs.LocalWrite|verbs.RemoteWrite
	}
	if n.signed {
		m = protected(m)
	}
	s.mapping = m
	return must(r.Map(&s.mapping))
}

func (n *node) finish(s *slot, r verbs.Region) {
	status := r.Finish()
	if s.mapping.Access&verbs.LocalWrite == 0 || !n.verify {
		return
	}
	if status.Filled != s.mapping.Signature.WireLen(s.n) || !status.PI.OK() || !bytes.Equal(s.buf[:s.n], n.want[:s.n]) {
		n.t.Errorf("a transfer of %d bytes is wrong: %+v", s.n, status)
	}
	clear(s.buf[:s.n])
}

func (s *slot) message(kind byte, index int, w verbs.Window) verbs.WR {
	s.msg[0], s.msg[1] = kind, byte(index)
	binary.BigEndian.PutUint32(s.msg[4:], uint32(s.n))
	binary.BigEndian.PutUint32(s.msg[8:], uint32(w.Key))
	binary.BigEndian.PutUint64(s.msg[12:], w.Base)
	s.local[0] = s.msg[:]
	return verbs.WR{Op: verbs.OpSend, Local: s.local[:]}
}

// issue posts a command. Its slot must be idle.
func (n *node) issue(index int, kind byte, size int) {
	s, r := &n.issued[index], n.Regions()[index]
	s.n = size
	w := n.point(s, r, kind == kindGet)
	s.chain[0], s.chain[1] = verbs.WR{Op: verbs.OpRegister, Region: r}, s.message(kind, index, w)
	if err := n.Post(s.chain[:2]); err != nil {
		n.t.Error(err)
	}
}

// await reports whether a command succeeded.
func (n *node) await(index int) bool {
	select {
	case <-n.issued[index].done:
		n.finish(&n.issued[index], n.Regions()[index])
		return true
	case <-n.closed:
		n.t.Error("the link ended")
		return false
	}
}

func (n *node) Received(msg []byte, _ verbs.Key) error {
	<-n.ready
	kind, index := msg[0], int(msg[1])
	if kind == kindResponse {
		n.issued[index].done <- struct{}{}
		return nil
	}
	s, r := &n.served[index], n.Regions()[loadDepth+index]
	s.n, s.key = int(binary.BigEndian.Uint32(msg[4:])), verbs.Key(binary.BigEndian.Uint32(msg[8:]))
	n.point(s, r, kind == kindPut)
	s.chain = [3]verbs.WR{
		{Op: verbs.OpRegister, Region: r},
		{Op: verbs.OpWrite, Region: r, RemoteKey: s.key, RemoteAddr: binary.BigEndian.Uint64(msg[12:])},
		{Op: verbs.OpInvalidate, Region: r, Signal: true, ID: uint64(index)},
	}
	if kind == kindGet {
		return n.Post(s.chain[:])
	}
	s.chain[1].Op, s.chain[1].Signal, s.chain[1].ID = verbs.OpReadInvalidate, true, uint64(index)
	return n.Post(s.chain[:2])
}

func (n *node) Completed(id uint64) {
	s := &n.served[id]
	n.finish(s, n.Regions()[loadDepth+id])
	s.chain[0] = s.message(kindResponse, int(id), verbs.Window{})
	s.chain[0].RemoteKey = s.key
	_ = n.Post(s.chain[:1]) // the other node notices the end of the link
}

func (n *node) BatchEnd()    { n.Kick() }
func (n *node) Closed(error) { close(n.closed) }

// round runs depth commands as one batch.
func (n *node) round(depth int, kind byte, size int) {
	for i := range depth {
		n.issue(i, kind, size)
	}
	n.Kick()
	for i := range depth {
		n.await(i)
	}
}

func TestMixedLoadBothWays(t *testing.T) {
	for name, tc := range map[string]struct {
		control        control
		signed, packed bool
	}{
		"4 KiB socket buffers": {control: smallBuffers},
		"with signatures":      {signed: true},
		"in small segments":    {control: smallBuffers, signed: true, packed: true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newNode(t, tc.signed, true), newNode(t, tc.signed, true)
			a.packed, b.packed = tc.packed, tc.packed
			join(t, a, b, tc.control)
			defer time.AfterFunc(verbstest.Patience, func() { a.Close(context.DeadlineExceeded) }).Stop()
			var workers sync.WaitGroup
			for i := range 2 * loadDepth {
				n, index, random := []*node{a, b}[i%2], i/2, rand.New(rand.NewPCG(1, uint64(i)))
				workers.Go(func() {
					for range 16 {
						size := 1 + random.IntN(512<<random.IntN(12))
						if tc.signed {
							size = (size + 511) &^ 511
						}
						n.issue(index, byte(random.IntN(2)), size)
						n.Kick()
						if !n.await(index) {
							return
						}
					}
				})
			}
			workers.Wait()
		})
	}
}

func TestSteadyPathAllocatesNothing(t *testing.T) {
	for _, signed := range []bool{false, true} {
		a, b := newNode(t, signed, true), newNode(t, signed, true)
		b.packed = true
		join(t, a, b, withMSS(1460))
		allocs := testing.AllocsPerRun(10, func() {
			a.round(loadDepth, kindGet, 4096)
			a.round(loadDepth, kindPut, 4096)
			a.round(1, kindGet, loadMaxLen) // these pass to the writer
			a.round(1, kindPut, loadMaxLen)
		})
		if allocs != 0 {
			t.Errorf("%v allocations a round, with signatures: %v", allocs, signed)
		}
	}
}

func BenchmarkCommands(b *testing.B) {
	for _, way := range []struct {
		name           string
		control        control
		packed, signed bool
	}{
		{"loopback", nil, false, false},
		{"software", withMSS(1460), false, false},
		{"adapter", withMSS(1460), true, false},
		{"software-pi", withMSS(1460), false, true},
		{"adapter-pi", withMSS(1460), true, true},
	} {
		for _, load := range [][2]int{{4096, 1}, {4096, loadDepth}, {loadMaxLen, loadDepth}} {
			size, depth := load[0], load[1]
			for kind, name := range []string{"get", "put"} {
				b.Run(fmt.Sprintf("%s/%s/size=%d/depth=%d", way.name, name, size, depth), func(b *testing.B) {
					client, server := newNode(b, way.signed, false), newNode(b, way.signed, false)
					client.packed, server.packed = way.packed, way.packed
					join(b, client, server, way.control)
					b.SetBytes(int64(size * depth))
					b.ReportAllocs()
					for b.Loop() {
						client.round(depth, byte(kind), size)
					}
				})
			}
		}
	}
}
