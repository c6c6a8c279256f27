//go:build cgo

package rdmacore

import (
	"bytes"
	"context"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// testEnd is one end of the self-test's connection, and its Handler. The test
// waits for each event before it causes the next.
type testEnd struct {
	verbs.Conn
	ctx    context.Context // also ends with the link
	cancel context.CancelCauseFunc
	events chan struct{}
	gone   chan struct{}
	tag    uint8
	arena  []byte

	keys    *keying   // if nil, the provider picks them
	revokes bool      // its responses invalidate the other end's key
	revoked verbs.Key // by the last message, once await has returned
}

const testLen = 3000

// testBytes returns the part of an arena that keys are made for.
func testBytes(arena []byte) []byte { return arena[2*pageSize-1000:][:testLen] }

func newTestEnd(ctx context.Context) *testEnd {
	t := &testEnd{events: make(chan struct{}, 1), gone: make(chan struct{}), arena: make([]byte, 4*pageSize)}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

func (t *testEnd) open(e verbs.Endpoint) (err error) {
	t.Conn, err = e.Open(verbs.Config{
		SendQueue: 8, Receives: 1, ReceiveLen: cacheLine, Regions: 2, RegionLen: selfTestBlocks * (4096 + pi.TupleLen),
		Memory: t.arena,
	}, t)
	return err
}

// accept takes the request that has the private data of p.
func (t *testEnd) accept(l verbs.Listener, p verbs.Params) error {
	for {
		e, err := l.Accept()
		if err != nil {
			return err
		}
		if !bytes.HasPrefix(e.Request().Private, p.Private) {
			e.Reject()
			continue
		}
		if err = t.open(e); err == nil {
			_, err = t.Establish(t.ctx, p)
		}
		return err
	}
}

func (t *testEnd) close() {
	if t.Conn != nil {
		t.Close(errClosed)
		<-t.gone
	}
}

// region returns the second one, so that even a buffer that is copied does not start a registration.
func (t *testEnd) region() verbs.Region { return t.Regions()[1] }

// expose returns once m has a valid key.
func (t *testEnd) expose(m *verbs.Mapping) (verbs.Window, error) {
	t.tag++
	m.Tag = t.tag
	w, err := t.region().Map(m)
	if err != nil {
		return w, err
	}
	return w, t.do(verbs.WR{Op: verbs.OpRegister, Region: t.region(), Signal: true})
}

// greet sends the first message, which on iWARP must come from the end that connected.
func (t *testEnd) greet(far *testEnd) error {
	if err := t.do(verbs.WR{Op: verbs.OpSend, Signal: true}); err != nil {
		return err
	}
	return far.await()
}

// do runs a chain that has one signalled request.
func (t *testEnd) do(chain ...verbs.WR) error {
	if err := t.Post(chain); err != nil {
		return err
	}
	t.Kick()
	return t.await()
}

func (t *testEnd) await() error {
	select {
	case <-t.events:
		return nil
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
}

func (t *testEnd) Received(_ []byte, invalidated verbs.Key) error {
	t.revoked = invalidated
	t.Completed(0)
	return nil
}

func (t *testEnd) Completed(uint64) {
	select {
	case t.events <- struct{}{}:
	default:
	}
}

func (t *testEnd) BatchEnd() {}

func (t *testEnd) Closed(cause error) {
	t.cancel(cause)
	close(t.gone)
}
