package conformance

import (
	"bytes"
	"sync"
	"time"

	"github.com/iserctl/iserctl/verbs"
)

type suite struct {
	Options
	provider verbs.Provider
	addr     string
	caps     verbs.Caps
}

// The sizes of the suite's connections. Two of them fit the usual limit of
// 8 MiB of locked memory.
const (
	queueLen   = 64
	messageLen = 8268
	numRegions = 8
	regionLen  = 160 << 10
)

const nudgeInterval = 200 * time.Millisecond

func side() Side {
	return Side{
		Config: verbs.Config{
			SendQueue: queueLen, Receives: queueLen, SendLen: messageLen, ReceiveLen: messageLen,
			Regions: numRegions, RegionLen: regionLen,
		},
		Params: verbs.Params{IRD: 4, ORD: 4},
	}
}

func (s *suite) pair(t T) (client, server *End) {
	t.Helper()
	return s.connect(t, side(), side())
}

// connect returns a pair on which either end may send.
func (s *suite) connect(t T, a, b Side) (client, server *End) {
	t.Helper()
	client, server = s.join(t, a, b)
	settle(client, server)
	return client, server
}

// join returns a pair on which the client must send first. The client is nudged
// until the test ends, since the soft iWARP driver can miss that message.
func (s *suite) join(t T, a, b Side) (client, server *End) {
	t.Helper()
	client, server = Connect(t, s.provider, s.addr, a, b)
	var nudger sync.WaitGroup
	nudger.Go(func() {
		for {
			select {
			case <-t.Context().Done():
				return
			case <-time.After(nudgeInterval):
				client.Nudge()
			}
		}
	})
	t.Cleanup(nudger.Wait)
	return client, server
}

// settle returns when all that from has posted has taken effect at to.
func settle(from, to *End) {
	from.t.Helper()
	from.Do(Send([]byte("settle")))
	wantBytes(from.t, "the message", to.NextMessage().Data, []byte("settle"))
}

// write starts a Write of data, from the last region.
func write(e *End, data []byte, key verbs.Key, addr uint64) verbs.Region {
	e.t.Helper()
	r, _ := e.Register(numRegions-1, verbs.Mapping{Data: [][]byte{data}})
	e.Do(verbs.WR{Op: verbs.OpWrite, Region: r, RemoteKey: key, RemoteAddr: addr})
	return r
}

// push writes data to the peer, and waits until it is there.
func push(from, to *End, data []byte, key verbs.Key, addr uint64) {
	from.t.Helper()
	from.Invalidate(write(from, data, key, addr))
	settle(from, to)
}

// read starts a Read into buf, through the last region.
func read(e *End, buf []byte, key verbs.Key, addr uint64) verbs.Region {
	e.t.Helper()
	r, _ := e.Register(numRegions-1, Sink(buf))
	e.Do(verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: key, RemoteAddr: addr})
	return r
}

// pull returns all of the peer's window.
func pull(e *End, w verbs.Window) []byte {
	e.t.Helper()
	buf := make([]byte, w.Len)
	e.Invalidate(read(e, buf, w.Key, w.Base))
	return buf
}

func wantBytes(t TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("%s has %d bytes and differs at byte %d from the %d wanted", what, len(got), at, len(want))
}

// wantFailure waits until every end has closed with a cause.
func wantFailure(t T, ends ...*End) {
	t.Helper()
	for _, e := range ends {
		if e.Cause() == nil {
			t.Error("the link ended without a cause")
		}
	}
}

func (s *suite) wantFilled(t T, status verbs.Status, want int) {
	t.Helper()
	if status.Filled != want && (!s.NoFilled || status.Filled != -1) {
		t.Errorf("Filled = %d, want %d", status.Filled, want)
	}
}
