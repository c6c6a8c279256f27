//go:build cgo

package rdmacore

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

func wantError(t *testing.T, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Errorf("got the error %v, want %v", err, kind)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error %q does not say %q", err, phrase)
		}
	}
}

func smallSide() verbstest.Side {
	return verbstest.Side{
		Config: verbs.Config{
			SendQueue: 16, Receives: 16, SendLen: 64, ReceiveLen: 64, Regions: 2, RegionLen: 32 << 10, Memory: make([]byte, 64<<10),
		},
		Params: verbs.Params{IRD: 1, ORD: 1},
	}
}

// pair is an initiator that exposes memory, and a target that writes to it.
type pair struct {
	initiator, target *verbstest.End
	arena             []byte // the initiator's
}

func newPair(t *testing.T, p Provider, addr string) pair {
	t.Helper()
	side := smallSide()
	initiator, target := verbstest.Connect(t, p, addr, side, smallSide())
	initiator.Do(verbstest.Send(nil))
	defer time.AfterFunc(200*time.Millisecond, initiator.Nudge).Stop()
	target.NextMessage()
	return pair{initiator, target, side.Config.Memory}
}

func (p pair) startWrite(data []byte, w verbs.Window, off int) verbs.Region {
	r, _ := p.target.Register(0, verbs.Mapping{Data: [][]byte{data}})
	p.target.Do(verbs.WR{Op: verbs.OpWrite, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base + uint64(off)})
	return r
}

func (p pair) write(data []byte, w verbs.Window, off int) {
	p.target.Invalidate(p.startWrite(data, w, off))
}

// ending is who invalidates a key.
type ending bool

const byUs, byPeer ending = false, true

// respond ends a use as a target's response does.
func (p pair) respond(r verbs.Region, w verbs.Window, how ending) verbs.Status {
	response := verbstest.Send(nil)
	if how == byPeer {
		response.RemoteKey = w.Key
	}
	p.target.Do(response)
	if p.initiator.NextMessage(); how == byPeer {
		return r.Finish()
	}
	return p.initiator.Invalidate(r)
}

// keyDiesWithItsUse uses a region once for each ending, and then its last key again.
func keyDiesWithItsUse(t *testing.T, provider Provider, addr string, ends ...ending) {
	p := newPair(t, provider, addr)
	data := verbstest.Pattern(1000)
	buf := p.arena[:len(data)]
	var w verbs.Window
	for i, how := range ends {
		clear(buf)
		m := verbstest.Sink(buf)
		m.Tag = uint8(i)
		var r verbs.Region
		r, w = p.initiator.Register(0, m)
		p.write(data, w, 0)
		p.respond(r, w, how)
	}
	p.startWrite(make([]byte, len(data)), w, 0)
	if p.initiator.Cause() == nil || p.target.Cause() == nil {
		t.Error("the link ended without a cause")
	}
	if !bytes.Equal(buf, data) {
		t.Error("the buffer does not hold what was written while its key was valid")
	}
}
