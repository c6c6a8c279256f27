package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/iserctl/iserctl/verbs"
)

// Side describes one end for Connect.
type Side struct {
	Config  verbs.Config
	Params  verbs.Params
	Handler verbs.Handler // nil stands for a new Recorder
}

// End is one end of a connection. Its methods fail the test on an error.
type End struct {
	verbs.Conn
	*Recorder // the Handler, if that is a Recorder
	Caps      verbs.Caps
	Peer      verbs.Params // what Establish returned

	t TB
}

var errTestOver = errors.New("the test is over")

// closeWatcher adds a signal to a Handler's Closed.
type closeWatcher struct {
	verbs.Handler
	done chan struct{}
}

func (w closeWatcher) Closed(cause error) {
	w.Handler.Closed(cause)
	close(w.done)
}

// Open opens e but does not establish it. When the test ends, the connection is
// reset and its Closed is awaited.
func Open(t TB, e verbs.Endpoint, side Side) *End {
	t.Helper()
	if side.Handler == nil {
		side.Handler = NewRecorder(t)
	}
	end := &End{Caps: e.Caps(), t: t}
	end.Recorder, _ = side.Handler.(*Recorder)
	watcher := closeWatcher{side.Handler, make(chan struct{})}
	var err error
	if end.Conn, err = e.Open(side.Config, watcher); err != nil {
		t.Fatalf("Open: %v", err)
	}
	t.Cleanup(func() {
		end.Close(errTestOver)
		select {
		case <-watcher.done:
		case <-time.After(patience(t)):
			t.Error("Closed did not follow Close")
		}
	})
	return end
}

// Start runs Establish in the background. The function that it returns waits
// for the outcome.
func (e *End) Start(p verbs.Params) (wait func() error) {
	done := make(chan error, 1)
	ctx, cancel := context.WithTimeout(e.t.Context(), patience(e.t))
	go func() {
		defer cancel()
		var err error
		e.Peer, err = e.Establish(ctx, p)
		done <- err
	}()
	return func() error { return <-done }
}

// Listen returns a listener that is closed when the test ends.
func Listen(t TB, p verbs.Provider, addr string) verbs.Listener {
	t.Helper()
	l, err := p.Listen(addr)
	if err != nil {
		t.Fatalf("Listen: %v", err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// Resolve returns an Endpoint for addr.
func Resolve(t TB, p verbs.Provider, addr string) verbs.Endpoint {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience(t))
	defer cancel()
	e, err := p.Resolve(ctx, addr)
	if err != nil {
		t.Fatalf("Resolve: %v", err)
	}
	return e
}

// Accept returns the next request.
func Accept(t TB, l verbs.Listener) verbs.Endpoint {
	t.Helper()
	defer time.AfterFunc(patience(t), func() { l.Close() }).Stop()
	e, err := l.Accept()
	if err != nil {
		t.Fatalf("Accept: %v", err)
	}
	return e
}

// Connect returns the two ends of a new connection, which lasts as long as the
// test. As iWARP requires, the client must be the first to send.
func Connect(t TB, p verbs.Provider, listenAddr string, client, server Side) (c, s *End) {
	t.Helper()
	l := Listen(t, p, listenAddr)
	return Join(t, Resolve(t, p, l.Addr().String()), l, client, server)
}

// Join is Connect for an Endpoint that leads to l.
func Join(t TB, e verbs.Endpoint, l verbs.Listener, client, server Side) (c, s *End) {
	t.Helper()
	c = Open(t, e, client)
	request, connected := c.reach(l, client.Params)
	s = Open(t, request, server)
	if err := errors.Join(s.Start(server.Params)(), connected()); err != nil {
		t.Fatalf("Establish: %v", err)
	}
	return c, s
}

// reach starts the handshake, and returns its request as l sees it. If the
// handshake fails before that, so does the test, at once and with its cause.
func (e *End) reach(l verbs.Listener, p verbs.Params) (request verbs.Endpoint, wait func() error) {
	e.t.Helper()
	wait = sync.OnceValue(e.Start(p))
	go func() {
		if wait() != nil {
			l.Close()
		}
	}()
	defer time.AfterFunc(patience(e.t), func() { l.Close() }).Stop()
	request, err := l.Accept()
	if err != nil {
		e.t.Fatalf("Establish: %v; Accept: %v", wait(), err)
	}
	return request, wait
}

// Do posts a chain and kicks.
func (e *End) Do(chain ...verbs.WR) {
	e.t.Helper()
	if err := e.Post(chain); err != nil {
		e.t.Fatalf("Post: %v", err)
	}
	e.Kick()
}

// Map maps the region of that index.
func (e *End) Map(index int, m verbs.Mapping) (verbs.Region, verbs.Window) {
	e.t.Helper()
	r := e.Regions()[index]
	w, err := r.Map(&m)
	if err != nil {
		e.t.Fatalf("Map: %v", err)
	}
	return r, w
}

// localID is the ID of the requests that Register and Invalidate wait for.
const localID = 1 << 40

// Register maps a region and waits until its key is valid. It needs a Recorder.
func (e *End) Register(index int, m verbs.Mapping) (verbs.Region, verbs.Window) {
	e.t.Helper()
	r, w := e.Map(index, m)
	e.Do(verbs.WR{Op: verbs.OpRegister, Region: r, Signal: true, ID: localID})
	e.WantCompleted(localID)
	return r, w
}

// Invalidate kills a region's key, waits for that and finishes its use. It needs
// a Recorder.
func (e *End) Invalidate(r verbs.Region) verbs.Status {
	e.t.Helper()
	e.Do(verbs.WR{Op: verbs.OpInvalidate, Region: r, Fence: true, Signal: true, ID: localID})
	e.WantCompleted(localID)
	return r.Finish()
}

// Send returns the request that sends msg.
func Send(msg []byte) verbs.WR { return verbs.WR{Op: verbs.OpSend, Local: [][]byte{msg}} }

// Source returns a mapping that the peer may read.
func Source(data ...[]byte) verbs.Mapping {
	return verbs.Mapping{Data: data, Access: verbs.RemoteRead}
}

// Sink returns a mapping that the peer may write, or that a Read may fill.
func Sink(data ...[]byte) verbs.Mapping {
	return verbs.Mapping{Data: data, Access: verbs.LocalWrite | verbs.RemoteWrite}
}

// Pattern returns n bytes that depend only on n, and in which no run repeats.
func Pattern(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16), byte(n >> 24)}).Read(b)
	return b
}
