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
}

func newTestEnd(ctx context.Context) *testEnd {
	t := &testEnd{events: make(chan struct{}, 1), gone: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

func (t *testEnd) open(e verbs.Endpoint) (err error) {
	t.Conn, err = e.Open(verbs.Config{
		SendQueue: 8, Receives: 1, ReceiveLen: cacheLine, Regions: 1, RegionLen: selfTestBlocks * (4096 + pi.TupleLen),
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

func (t *testEnd) Received([]byte, verbs.Key) error {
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
