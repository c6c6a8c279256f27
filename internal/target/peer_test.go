package target

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// The scripted initiator. It lays its bytes out from RFC 7143, section 11 and
// RFC 7145, section 9, and uses none of the codecs that the target uses.

var be = binary.BigEndian

const (
	patience = 30 * time.Second

	// firstCmdSN makes every longer test cross the wrap of the sequence numbers.
	firstCmdSN = 0xfffffffd
	noTag      = 0xffffffff
)

// bhs is a basic header segment.
type bhs [48]byte

func (h *bhs) u32(off int) uint32     { return be.Uint32(h[off:]) }
func (h *bhs) put(off int, v uint32)  { be.PutUint32(h[off:], v) }
func (h *bhs) itt() uint32            { return h.u32(16) }
func (h *bhs) statSN() uint32         { return h.u32(24) }
func (h *bhs) expCmdSN() uint32       { return h.u32(28) }
func (h *bhs) maxCmdSN() uint32       { return h.u32(32) }
func (h *bhs) dataLen() int           { return int(h.u32(4) & 0xffffff) }
func (h *bhs) loginStatus() uint16    { return be.Uint16(h[36:]) }
func (h *bhs) tsih() uint16           { return be.Uint16(h[14:]) }
func (h *bhs) window() (count uint32) { return h.maxCmdSN() - h.expCmdSN() + 1 }

// request is a PDU with what its iSER header advertises.
type request struct {
	bhs
	ahs, data   []byte
	write, read verbs.Window
}

// appendTo appends the Send. Like ib_iser, it does not pad.
func (r *request) appendTo(b []byte) []byte {
	var iser [28]byte
	iser[0] = 0x10
	if r.write.Key != 0 {
		iser[0] |= 0x08
		be.PutUint32(iser[4:], uint32(r.write.Key))
		be.PutUint64(iser[8:], r.write.Base)
	}
	if r.read.Key != 0 {
		iser[0] |= 0x04
		be.PutUint32(iser[16:], uint32(r.read.Key))
		be.PutUint64(iser[20:], r.read.Base)
	}
	r.put(4, uint32(len(r.ahs)/4<<24|len(r.data)))
	return append(append(append(append(b, iser[:]...), r.bhs[:]...), r.ahs...), r.data...)
}

// answer is a PDU from the target.
type answer struct {
	bhs
	iser        [28]byte
	data        []byte
	size        int
	invalidated verbs.Key
}

type peer struct {
	t        testing.TB
	stream   *stream // for TCP, in place of conn and its channels
	conn     verbs.Conn
	accepted verbs.Params
	answers  chan answer
	done     chan uint64
	closed   chan struct{}
	deaf     atomic.Pointer[chan struct{}] // if set, the receiving goroutine waits for it after each Send
	timer    *time.Timer

	name       string
	isid       byte
	openISCSI  bool // the ISID has its prefix
	cmdSN, tag uint32
	free       []verbs.Region
	exposed    map[verbs.Key]verbs.Region
	keyTag     uint8

	// Scratch, so that a round trip allocates nothing.
	list    [1][]byte
	buf     []byte
	chain   [1]verbs.WR
	mapping verbs.Mapping
}

// The handshakes of the two Linux initiators.
var (
	likeKernel   = verbs.Params{IRD: 128, ORD: 1, Private: []byte{0x80, 0, 0, 0}}
	likeLibiscsi = verbs.Params{IRD: 4, ORD: 0, Private: []byte{0xc0, 0, 0, 0}}
)

func tryDial(t testing.TB, addr net.Addr, params verbs.Params) (*peer, error) {
	ep, err := iwarp.Provider{}.Resolve(t.Context(), addr.String())
	if err != nil {
		return nil, err
	}
	p := &peer{
		t: t, answers: make(chan answer, 1024), done: make(chan uint64, 1), closed: make(chan struct{}),
		timer: time.NewTimer(patience), name: "iqn.2026-01.test:initiator", isid: 1, cmdSN: firstCmdSN,
		exposed: make(map[verbs.Key]verbs.Region),
	}
	cfg := verbs.Config{SendQueue: 400, Receives: 400, SendLen: 10000, ReceiveLen: 76 + 8192, Regions: 140, RegionLen: 2 << 20}
	if p.conn, err = ep.Open(cfg, p); err != nil {
		return nil, err
	}
	p.free = append(p.free, p.conn.Regions()...)
	t.Cleanup(p.drop)
	p.accepted, err = p.conn.Establish(t.Context(), params)
	return p, err
}

func dial(t testing.TB, addr net.Addr, params verbs.Params) *peer {
	t.Helper()
	p, err := tryDial(t, addr, params)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// drop resets the connection.
func (p *peer) drop() {
	if p.stream != nil {
		p.stream.Close()
		return
	}
	p.conn.Close(errors.New("dropped by the test"))
	<-p.closed
}

func (p *peer) Received(msg []byte, invalidated verbs.Key) error {
	a := answer{size: len(msg), invalidated: invalidated}
	copy(a.bhs[:], msg[copy(a.iser[:], msg):])
	if n := a.dataLen(); n > 0 {
		a.data = bytes.Clone(msg[76:][:n])
	}
	deaf := p.deaf.Load()
	select {
	case p.answers <- a:
	default:
		return errors.New("the test takes no answers")
	}
	if deaf != nil {
		<-*deaf
	}
	return nil
}

func (p *peer) Completed(id uint64) { p.done <- id }
func (p *peer) BatchEnd()           {}
func (p *peer) Closed(error)        { close(p.closed) }

// post ignores a failure, since several tests are about losing the connection.
func (p *peer) post(wr verbs.WR) {
	p.chain[0] = wr
	_ = p.conn.Post(p.chain[:])
}

func (p *peer) queueRaw(msg []byte) {
	p.list[0] = msg
	p.post(verbs.WR{Op: verbs.OpSend, Local: p.list[:]})
}

func (p *peer) queue(r request) {
	p.buf = r.appendTo(p.buf[:0])
	p.queueRaw(p.buf)
}

// send sends the requests in one batch.
func (p *peer) send(requests ...request) {
	if p.stream != nil {
		p.sendTCP(requests)
		return
	}
	for _, r := range requests {
		p.queue(r)
	}
	p.conn.Kick()
}

// next returns the next answer, or false if the connection ends first.
func (p *peer) next() (a answer, ok bool) {
	if p.stream != nil {
		return p.nextTCP()
	}
	p.timer.Reset(patience)
	select {
	case a = <-p.answers:
		return a, true
	case <-p.closed:
		if len(p.answers) > 0 {
			return <-p.answers, true
		}
	case <-p.timer.C:
		p.t.Fatal("the target neither answered nor closed the connection")
	}
	return a, false
}

// expect returns the next answer, which must be of this kind and for this task.
func (p *peer) expect(opcode byte, itt uint32) answer {
	a, ok := p.next()
	if !ok || a.bhs[0] != opcode || a.itt() != itt {
		p.t.Helper()
		p.t.Fatalf("got opcode %#x for task %#x (connected: %v), want %#x for %#x", a.bhs[0], a.itt(), ok, opcode, itt)
	}
	return a
}

func (p *peer) expectClosed() {
	p.t.Helper()
	if a, ok := p.next(); ok {
		p.t.Fatalf("got opcode %#x, want the connection closed", a.bhs[0])
	}
}

// expose lets the target reach buf.
func (p *peer) expose(buf []byte, access verbs.Access) verbs.Window {
	r := p.free[len(p.free)-1]
	p.free, p.list[0] = p.free[:len(p.free)-1], buf
	p.keyTag++
	p.mapping = verbs.Mapping{Data: p.list[:], Access: access, Tag: p.keyTag}
	w, err := r.Map(&p.mapping)
	if err != nil {
		p.t.Fatal(err)
	}
	p.exposed[w.Key] = r
	p.post(verbs.WR{Op: verbs.OpRegister, Region: r})
	return w
}

// withdraw ends the use of a command's buffer, and returns how much was written to it.
func (p *peer) withdraw(r *request, invalidated verbs.Key) (filled int) {
	key := max(r.read.Key, r.write.Key)
	region := p.exposed[key]
	if region == nil {
		return 0
	}
	if invalidated != key {
		p.post(verbs.WR{Op: verbs.OpInvalidate, Region: region, Signal: true})
		p.conn.Kick()
		select {
		case <-p.done:
		case <-p.closed:
			p.t.Fatal("the connection ended")
		}
	}
	delete(p.exposed, key)
	p.free = append(p.free, region)
	if status := region.Finish(); key == r.read.Key {
		return status.Filled
	}
	return 0
}

// start begins a request. Unless opcode has the immediate bit, it takes a CmdSN.
func (p *peer) start(opcode, flags byte) request {
	p.tag++
	r := request{bhs: bhs{opcode, flags}}
	r.put(16, p.tag)
	r.put(24, p.cmdSN)
	if opcode&0x40 == 0 {
		p.cmdSN++
	}
	return r
}

func (p *peer) nop(data []byte) request {
	r := p.start(0x40, 0x80)
	r.put(20, noTag)
	r.data = data
	return r
}

// ping shows that the target has taken all earlier requests, and has answered
// none that the test did not collect.
func (p *peer) ping() answer {
	p.t.Helper()
	r := p.nop(nil)
	p.send(r)
	return p.expect(0x20, r.itt())
}

// deafen stops the initiator from receiving, so that it serves no RDMA Read.
func (p *peer) deafen() (hear func()) {
	p.t.Helper()
	gate := make(chan struct{})
	p.deaf.Store(&gate)
	hear = sync.OnceFunc(func() { close(gate) })
	p.t.Cleanup(hear)
	p.ping()
	return hear
}
