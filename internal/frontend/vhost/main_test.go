package vhost_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	desc = vhostclient.Desc
	span = vhostclient.Span
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// receive bounds a wait that must end.
func receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(time.Minute):
		t.Fatal("nothing has come in a minute")
	}
	return value
}

// taken is a chain that the device has.
type taken struct {
	*vhost.Chain
	queue *vhost.Queue
	ctx   context.Context // of Serve
}

// echo copies what fits from the readable part to the writable one, and completes the chain.
func (c taken) echo() (delivered bool) {
	b := make([]byte, min(c.Readable.Len, c.Writable.Len, 1<<20))
	c.Readable.Read(b, 0)
	c.Writable.Write(b, 0)
	defer c.queue.Notify()
	return c.queue.Complete(c.Chain, len(b))
}

// backend is a Server whose device hands its chains to the test, or else echoes them.
type backend struct {
	*vhost.Server
	t        testing.TB
	path     string
	size     atomic.Int64
	chains   chan taken
	dropped  chan error
	sessions chan bool // true for Connect, false for Close

	announced atomic.Int64 // bytes
}

// announce crashes the test if a region is unmapped before it is withdrawn.
func (b *backend) announce(region []byte) (withdraw func()) {
	b.announced.Add(int64(len(region)))
	return func() {
		runtime.KeepAlive(bytes.Clone(region[:1]))
		b.announced.Add(-int64(len(region)))
	}
}

func start(t testing.TB, volume string, echoes bool) *backend {
	t.Helper()
	dir, err := os.MkdirTemp("", "vhost-") // the name of t.TempDir can be too long for a socket
	must(t, err)
	b := &backend{t: t, path: filepath.Join(dir, "s"), dropped: make(chan error, 16), sessions: make(chan bool, 16)}
	if !echoes {
		b.chains = make(chan taken, 1024)
	}
	listener, err := net.Listen("unix", b.path)
	must(t, err)
	before := vhostclient.Shared()
	b.Server = vhost.NewServer(vhost.Device{Queues: 3, Volume: volume, FormerVolume: strings.TrimPrefix(volume, "renamed "), Size: b.size.Load, Announce: b.announce, Connect: func() vhost.Session {
		offer(b.sessions, true)
		return session{b}
	}}, func(err error) { offer(b.dropped, err) })
	go b.Serve(listener)
	t.Cleanup(func() {
		must(t, errors.Join(listener.Close(), os.Remove(dir)))
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if b.Shutdown(ctx); b.announced.Load() != 0 {
			t.Errorf("%d bytes were never withdrawn", b.announced.Load())
		}
		if now := vhostclient.Shared(); len(now) > len(before) {
			t.Errorf("the process has %q, and had %q", now, before)
		}
	})
	return b
}

func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

type session struct{ *backend }

func (s session) Close() bool {
	offer(s.sessions, false)
	return false
}

func (s session) Serve(ctx context.Context, q *vhost.Queue) {
	for q.Wait() {
		switch c := q.Next(); {
		case c == nil:
		case s.chains == nil:
			taken{c, q, ctx}.echo()
		default:
			s.chains <- taken{c, q, ctx}
		}
	}
}

// boot returns a machine whose two queues run.
func (b *backend) boot(c vhostclient.Config) *vhostclient.Machine {
	b.t.Helper()
	c.Queues = max(c.Queues, 2)
	m, err := vhostclient.NewMachine(c)
	must(b.t, err)
	b.t.Cleanup(m.Close)
	must(b.t, m.Connect(b.path))
	must(b.t, m.Start(0, 0))
	return m
}

func (b *backend) next() taken {
	b.t.Helper()
	return receive(b.t, b.chains)
}

func (b *backend) expectDrop(words string) {
	b.t.Helper()
	if err := receive(b.t, b.dropped); !strings.Contains(err.Error(), words) {
		b.t.Errorf("the reason is %q, want %q", err, words)
	}
}

// send offers a chain on the first ring, and returns its writable buffer.
func send(m *vhostclient.Machine, head uint16, text string) []byte {
	out, in := m.Alloc(len(text)), m.Alloc(len(text))
	copy(out.Bytes, text)
	r := m.Rings[0]
	r.Chain(head, []span{out}, []span{in})
	r.Offer(head)
	r.Kick()
	return in.Bytes
}

func expectUsed(t testing.TB, r *vhostclient.Ring, heads ...uint16) {
	t.Helper()
	for _, want := range heads {
		if head, _, err := r.Await(); err != nil || head != want {
			t.Fatalf("descriptor %d is used, want %d; %v", head, want, err)
		}
	}
}

// expectEcho needs a backend that echoes.
func expectEcho(t testing.TB, m *vhostclient.Machine) {
	t.Helper()
	got := send(m, 0, "hello")
	if expectUsed(t, m.Rings[0], 0); string(got) != "hello" {
		t.Fatalf("the echo is %q", got)
	}
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
