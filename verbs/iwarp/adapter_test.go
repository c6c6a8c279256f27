package iwarp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

// The adapters here are scripted after their drivers in Linux 6.12, but qedr after an older qed. None has run.

// startup is a Request or a Reply as a driver sees it.
type startup struct {
	flags, revision        byte
	ird, ord               int
	p2p, send, write, read bool
}

func (p *peer) startup() (s startup) {
	p.t.Helper()
	head := p.take(20)
	data := p.take(int(binary.BigEndian.Uint16(head[18:])))
	if s.flags, s.revision = head[16], head[17]; s.revision == 2 {
		ird, ord := binary.BigEndian.Uint16(data), binary.BigEndian.Uint16(data[2:])
		s.ird, s.p2p, s.send = int(ird&0x3fff), ird&0x8000 != 0, ird&0x4000 != 0
		s.ord, s.write, s.read = int(ord&0x3fff), ord&0x8000 != 0, ord&0x4000 != 0
	}
	return s
}

func emptyRead(sink, source verbs.Key, addr uint64) []byte {
	return unhex("4141 00000000 00000001 00000001 00000000 %08x %016x 00000000 %08x %016x", sink, addr, source, addr)
}

// The opcodes of a first message.
const (
	byWrite = 0x40
	byRead  = 0x41
	bySend  = 0x43
)

// A responder returns its Reply behind the key and the first message that it then waits for, or "" to reset.
type responder func(request startup) (reply string, first byte)

// cxgb4 follows process_mpa_request and send_mpa_reply in its cm.c, with the module's parameters.
func cxgb4(revision byte, markers bool) responder {
	return func(r startup) (string, byte) {
		flags := 0x40 | bit[uint8](markers, 0x80)
		switch {
		case r.revision > revision:
			return "", 0
		case r.revision == 1:
			return fmt.Sprintf("%02x 01 0000", flags), byRead
		case !r.p2p || !r.write && !r.read:
			return fmt.Sprintf("%02x 02 0004 %04x %04x", flags|0x10, r.ord, min(r.ird, 32)), byWrite
		}
		// It names Read whatever it was offered, but sets the adapter up for a Write if that was.
		reply := fmt.Sprintf("%02x 02 0004 %04x %04x", flags|0x10, 0x8000|max(r.ord, 1), 0x4000|min(r.ird, 32))
		if r.write {
			return reply, byWrite
		}
		return reply, byRead
	}
}

// irdma follows irdma_negotiate_mpa_v2_ird_ord and irdma_build_mpa_v2 in its cm.c.
func irdma(r startup) (string, byte) {
	switch {
	case r.revision == 1:
		return "40 01 0000", byRead
	case r.p2p && r.read:
		return fmt.Sprintf("50 02 0004 807f %04x", 0x4000|r.ird), byRead
	case r.p2p && r.write:
		return fmt.Sprintf("50 02 0004 807f %04x", 0x8000|r.ird), byWrite
	}
	return "", 0
}

// qedr follows qed_iwarp_mpa_received in qed_iwarp.c. Its firmware makes the frame, and that is not public.
func qedr(r startup) (string, byte) {
	if r.p2p {
		return "50 02 0004 8001 4020", byRead
	}
	return "50 02 0004 0001 0020", byWrite
}

// siw follows siw_proc_mpareq in siw_cm.c, which makes its Reply of the Request's own header.
func siw(r startup) (string, byte) {
	return fmt.Sprintf("%02x 02 0004 %04x %04x", r.flags, r.ord, r.ird), byWrite
}

func always(reply string, first byte) responder {
	return func(startup) (string, byte) { return reply, first }
}

func listenWithMSS(t *testing.T, mss int) net.Listener {
	config := net.ListenConfig{Control: withMSS(mss)}
	config.SetMultipathTCP(false)
	l := must(config.Listen(t.Context(), "tcp", loopback))
	t.Cleanup(func() { l.Close() })
	return l
}

func (p *peer) reset() {
	_ = p.SetLinger(0)
	p.Close()
}

// connectTo returns an established end, whose first message has not been read.
func connectTo(t *testing.T, answer responder) (e *verbstest.End, p *peer, first byte) {
	l := listenWithMSS(t, 1460)
	e = verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), testSide())
	wait := e.Start(verbs.Params{IRD: 128, ORD: 1})
	for range 3 {
		var reply string
		p = newPeer(t, must(l.Accept()))
		if reply, first = answer(p.startup()); reply == "" {
			p.reset()
			continue
		}
		frame := unhex(repHex+"%s", reply)
		p.markers = frame[16]&0x80 != 0
		p.put(frame)
		break
	}
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	return e, p, first
}

// exchange moves data each way, and reports whether our FPDUs were longer than a TCP segment.
func (p *peer) exchange(e *verbstest.End, ourSend, theirSend, theirRead uint32) (long bool) {
	p.t.Helper()
	data := verbstest.Pattern(100_001)
	e.Do(writeWR(data), verbstest.Send(junk))
	wantSame(p.t, "our Write", p.tagged(0), data)
	wantSame(p.t, "our Send", p.segment(), sendSeg(ourSend, junk))
	_, w := e.Register(0, verbstest.Source(data))
	p.send(readSeg(theirRead, w.Key, w.Base, len(data)), sendSeg(theirSend, junk))
	wantSame(p.t, "our Read Response", p.tagged(2), data)
	wantSame(p.t, "their Send", e.NextMessage().Data, junk)
	return p.longest > 1460
}

func TestConnectsToEachKindOfPeer(t *testing.T) {
	for name, tc := range map[string]struct {
		answer   responder
		software bool
	}{
		"cxgb4":                {answer: cxgb4(2, false)},
		"cxgb4 with markers":   {answer: cxgb4(2, true)},
		"cxgb4 with mpa_rev=1": {answer: cxgb4(1, false)},
		"cxgb4 after a reset": {answer: func(r startup) (string, byte) {
			if !r.p2p {
				return "", 0
			}
			return cxgb4(2, false)(r)
		}},
		"irdma":            {answer: irdma},
		"qedr":             {answer: qedr},
		"siw":              {answer: siw, software: true},
		"an older iserctl": {answer: always("50 02 0004 0001 0080", byWrite)},
		"Read unasked":     {answer: always("50 02 0004 8001 4001", byRead)},
		"Send unasked":     {answer: always("50 02 0004 c001 0001", bySend)},
	} {
		t.Run(name, func(t *testing.T) {
			e, p, first := connectTo(t, tc.answer)
			ourSend := uint32(1)
			switch seg := p.segment(); first {
			case byWrite:
				wantSame(t, "the first message", seg, writeSeg(1, 0, nil))
			case byRead:
				wantSame(t, "the first message", seg, emptyRead(1, 1, 0))
				p.send(responseSeg(1, 0, nil))
			case bySend:
				wantSame(t, "the first message", seg, sendSeg(1, nil))
				ourSend++
			}
			if long := p.exchange(e, ourSend, 1, 1); long != tc.software {
				t.Errorf("the longest FPDU has %d bytes", p.longest)
			}
		})
	}
}

func TestAcceptsEachKindOfPeer(t *testing.T) {
	for name, tc := range map[string]struct {
		request  string
		takes    func(reply startup) bool
		first    []byte
		software bool
	}{
		// process_mpa_reply terminates unless the Reply names Read and not Write. build_rtr_msg in qp.c has the Read.
		"cxgb4":                 {request: "50 02 0004 8020 4001", takes: onlyRead, first: emptyRead(1, 1, 1)},
		"cxgb4 with markers":    {request: "d0 02 0004 8020 4001", takes: onlyRead, first: emptyRead(1, 1, 1)},
		"cxgb4 with p2p_type=0": {request: "50 02 0004 8020 8001", takes: onlyWrite, first: writeSeg(1, 1, nil)},
		"cxgb4 with mpa_rev=1":  {request: "40 01 0000", takes: func(r startup) bool { return r.revision == 1 }, first: emptyRead(1, 1, 1)},
		// irdma_sc_send_rtt in ctrl.c gives its Write the STag 0.
		"irdma":              {request: "50 02 0004 807f c001", takes: onlyWrite, first: writeSeg(0, 0, nil)},
		"qedr":               {request: "50 02 0004 c020 c001", takes: onlyWrite, first: writeSeg(0, 0, nil)},
		"Read without Reads": {request: "50 02 0004 8020 4000", takes: onlyRead, first: emptyRead(0xabcd, 0x1234, 0)},
		"only a Send":        {request: "50 02 0004 c020 0001", takes: func(r startup) bool { return r.p2p && r.send }, first: sendSeg(1, nil)},
		"siw":                {request: "10 02 0004 0080 0001", takes: clientServer, first: writeSeg(1, 0, nil)},
		"siw with try_gso":   {request: "18 02 0004 0080 0001", takes: clientServer, first: writeSeg(1, 0, nil), software: true},
	} {
		t.Run(name, func(t *testing.T) {
			l := verbstest.Listen(t, Provider{}, loopback)
			p := newPeer(t, must((&net.Dialer{Control: withMSS(1460)}).Dial("tcp", l.Addr().String())))
			request := unhex(reqHex+"%s", tc.request)
			p.markers = request[16]&0x80 != 0
			p.put(request)
			e := verbstest.Open(t, verbstest.Accept(t, l), testSide())
			if err := e.Start(verbs.Params{ORD: 16})(); err != nil { // a target serves no Reads
				t.Fatal(err)
			}
			if reply := p.startup(); !tc.takes(reply) || reply.flags&0xaf != request[16]&0x08 {
				t.Fatalf("the Reply is %+v", reply)
			}
			p.send(tc.first)
			theirSend, theirRead := uint32(1), uint32(1)
			switch tc.first[1] {
			case byRead:
				wantSame(t, "the answer to their Read", p.segment(), append(unhex("c142"), tc.first[18:30]...))
				theirRead++
			case bySend:
				theirSend++
			}
			if long := p.exchange(e, 1, theirSend, theirRead); long != tc.software {
				t.Errorf("the longest FPDU has %d bytes", p.longest)
			}
		})
	}
}

func onlyRead(r startup) bool     { return r.p2p && r.read && !r.write && !r.send && r.ird > 0 }
func onlyWrite(r startup) bool    { return r.p2p && r.write && !r.read && !r.send }
func clientServer(r startup) bool { return r.revision == 2 && !r.p2p }

func TestReadyReadCountsAgainstTheORD(t *testing.T) {
	e, p, _ := connectTo(t, cxgb4(1, false))
	wantSame(t, "the first message", p.segment(), emptyRead(1, 1, 0))
	got := make([]byte, len(junk))
	r, w := e.Register(0, verbstest.Sink(got))
	e.Do(readWR(r, 7))
	e.Nudge()
	p.expect(unhex(emptyWriteHex)) // and not the Read
	p.send(responseSeg(0, 0, nil))
	p.expect(ourRead(2, w))
	p.send(responseSeg(w.Key, w.Base, junk))
	e.WantCompleted(7)
	wantSame(t, "the data", got, junk)
}

func TestDataInAnswerToTheReadyReadEndsTheLink(t *testing.T) {
	e, p, _ := connectTo(t, irdma)
	p.segment()
	p.send(responseSeg(1, 0, junk))
	p.expectTerminate("1101")
	wantCause(t, e, "to an empty Read")
}

func TestPeerThatResetsEveryFormIsNotRDMA(t *testing.T) {
	l := listenWithMSS(t, 1460)
	e := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), testSide())
	wait := e.Start(verbs.Params{IRD: 128, Private: unhex("c0de")})
	for _, form := range []string{"58 02 0006 0080 0000", "58 02 0006 8080 4001", "40 01 0002"} {
		p := newPeer(t, must(l.Accept()))
		p.expect(unhex(reqHex+"%s c0de", form))
		p.reset()
	}
	if err := wait(); !errors.Is(err, verbs.ErrNotRDMA) {
		t.Errorf("Establish: %v", err)
	}
}

func TestSecondConnectionKeepsTheBindAndEndsWithClose(t *testing.T) {
	l := listenWithMSS(t, 1460)
	e := verbstest.Open(t, verbstest.Resolve(t, Provider{Bind: "127.0.0.7"}, l.Addr().String()), testSide())
	wait := e.Start(verbs.Params{})
	p := newPeer(t, must(l.Accept()))
	p.startup()
	p.reset()
	p = newPeer(t, must(l.Accept()))
	p.startup()
	if from := p.RemoteAddr().(*net.TCPAddr).IP.String(); from != "127.0.0.7" {
		t.Errorf("it came from %s", from)
	}
	e.Close(syscall.EINTR)
	if err := wait(); !errors.Is(err, syscall.EINTR) {
		t.Errorf("Establish: %v", err)
	}
	_ = p.expectEnd()
}

// The bytes are those of RFC 5044, figures 5 and 6.
func TestMarkersAreAsInTheStandard(t *testing.T) {
	accept := func() (*verbstest.End, *peer) {
		l := verbstest.Listen(t, Provider{}, loopback)
		p := calling(t, l, unhex(reqHex+"c0 01 0000"))
		e := verbstest.Open(t, verbstest.Accept(t, l), testSide())
		if err := e.Start(verbs.Params{})(); err != nil {
			t.Fatal(err)
		}
		p.expect(append(unhex(repHex), 0x40, 1, 0, 0))
		p.put(unhex(emptyWriteHex))
		return e, p
	}
	e, p := accept()
	e.Do(verbstest.Send(make([]byte, 24)))
	p.expect(unhex("00000000 002a 4143 00000000 00000000 00000001 00000000 %048x 52239983", 0))

	e, p = accept()
	e.Do(verbstest.Send(bytes.Repeat([]byte{1}, 464)), verbstest.Send(make([]byte, 24)))
	p.take(492)
	p.expect(unhex("002a 4143 00000000 00000000 00000002 00000000 00000014 %048x 84925898", 0))
}

func TestTerminateBehindAPartlySentFPDUKeepsTheMarkers(t *testing.T) {
	e, p, _ := connectTo(t, cxgb4(2, true))
	p.segment()
	_, w := e.Register(0, verbstest.Source(huge))
	p.send(readSeg(1, w.Key, w.Base, len(huge)))
	p.segment()
	p.send(sendSeg(9, nil))
	p.expectTerminate("1203")
}
