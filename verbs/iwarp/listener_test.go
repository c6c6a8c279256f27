package iwarp

import (
	"net"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

const (
	goodRequestHex = reqHex + "50 02 0004 0001 0001"
	rejectionHex   = repHex + "70 02 0004 0000 0000"
)

// wantServed checks that the next Accept is for a peer that calls now.
func wantServed(t *testing.T, l verbs.Listener) {
	t.Helper()
	p := calling(t, l, unhex(goodRequestHex))
	e := verbstest.Accept(t, l)
	defer e.Reject()
	if e.RemoteAddr().String() != p.LocalAddr().String() {
		t.Errorf("accepted %v, want %v", e.RemoteAddr(), p.LocalAddr())
	}
}

func TestBadRequestIsDroppedWithoutAReply(t *testing.T) {
	l := verbstest.Listen(t, Provider{}, loopback)
	for _, request := range [][]byte{
		unhex("4381 0000"), // an iSCSI login
		unhex(repHex + "50 02 0004 0001 0001"),
		unhex(reqHex + "40 00 0000"),
		unhex(reqHex + "50 02 0201"),
		unhex(reqHex + "50 02 0000"),
	} {
		_ = calling(t, l, request).expectEnd()
	}
	wantServed(t, l)
}

func TestUnestablishedRequestIsRejected(t *testing.T) {
	for name, giveUp := range map[string]func(*testing.T, verbs.Endpoint){
		"Reject": func(_ *testing.T, e verbs.Endpoint) { e.Reject() },
		"Close":  func(t *testing.T, e verbs.Endpoint) { verbstest.Open(t, e, testSide()).Close(nil) },
		"failed Open": func(t *testing.T, e verbs.Endpoint) {
			if _, err := e.Open(verbs.Config{}, nil); err == nil {
				t.Error("Open took an empty Config")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := verbstest.Listen(t, Provider{}, loopback)
			p := calling(t, l, unhex(goodRequestHex))
			giveUp(t, verbstest.Accept(t, l))
			p.expect(unhex(rejectionHex))
			_ = p.expectEnd()
		})
	}
}

func TestSilentPeersKeepNobodyOut(t *testing.T) {
	l := newListener(must(net.Listen("tcp", loopback)), time.Hour)
	var silent []*peer
	for range maxPending {
		silent = append(silent, calling(t, l, []byte("MPA")))
	}
	wantServed(t, l)
	_ = silent[0].expectEnd() // it made room
	l.Close()
	for _, p := range silent[1:] {
		_ = p.expectEnd()
	}
}

func TestSlowRequestTimesOut(t *testing.T) {
	l := newListener(must(net.Listen("tcp", loopback)), 10*time.Millisecond)
	defer l.Close()
	_ = calling(t, l, unhex(reqHex+"50 02 0004 00")).expectEnd()
}

func TestAcceptedConnectionOutlivesTheListener(t *testing.T) {
	l := verbstest.Listen(t, Provider{}, loopback)
	client, server := verbstest.Join(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), l, testSide(), testSide())
	l.Close()
	client.Do(verbstest.Send([]byte("still")))
	wantSame(t, "the message", server.NextMessage().Data, []byte("still"))
}
