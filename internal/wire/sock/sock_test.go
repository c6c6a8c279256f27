package sock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/spin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns a Conn, the net.Conn under it, and its peer.
func pair(t *testing.T, network string) (c *Conn, ours, peer net.Conn) {
	t.Helper()
	if network == "tcp" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer l.Close()
		peer, err = net.Dial("tcp", l.Addr().String())
		must(t, err)
		ours, err = l.Accept()
		must(t, err)
	} else {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		for i, end := range []*net.Conn{&ours, &peer} {
			f := os.NewFile(uintptr(fds[i]), "pair")
			*end, err = net.FileConn(f)
			must(t, errors.Join(err, f.Close()))
		}
	}
	for _, end := range []net.Conn{ours, peer} {
		must(t, end.SetDeadline(time.Now().Add(30*time.Second)))
		t.Cleanup(func() { end.Close() })
	}
	c, err := New(ours)
	must(t, err)
	return c, ours, peer
}

// recorder keeps what it receives, and spells its calls: s for Space, r for
// Received, i for Idle.
type recorder struct {
	first, second, got []byte
	answering          bool
	calls              string
	idle               func()
}

func newRecorder(answering bool) *recorder {
	return &recorder{first: make([]byte, 3), second: make([]byte, 5), answering: answering, idle: func() {}}
}

func (r *recorder) Space() (first, second []byte) {
	r.calls += "s"
	return r.first, r.second
}

func (r *recorder) Received(n int) (bool, error) {
	r.calls += "r"
	r.got = append(r.got, bytes.Join([][]byte{r.first, r.second}, nil)[:n]...)
	return r.answering, nil
}

func (r *recorder) Idle() {
	r.calls += "i"
	r.idle()
}

func TestReceiveScattersTheStreamUpToItsEnd(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		c, _, peer := pair(t, network)
		const text = "the last read is a short one."
		_, err := io.WriteString(peer, text)
		must(t, errors.Join(err, peer.Close()))
		r := newRecorder(false)
		if err := c.Receive(r); !errors.Is(err, io.EOF) || string(r.got) != text {
			t.Errorf("%s: Receive() = %v after %q", network, err, r.got)
		}
	}
}

func TestShortReadIsTrustedOnlyOnAUnixSocketThatAnswers(t *testing.T) {
	for _, tc := range []struct {
		network   string
		answering bool
		send      string
		want      string
	}{
		{"unix", true, "short", "sri"},
		{"unix", true, "8 bytes.", "srsi"},
		{"unix", false, "short", "srisi"},
		{"tcp", true, "short", "srisi"},
	} {
		c, ours, peer := pair(t, tc.network)
		_, err := io.WriteString(peer, tc.send)
		must(t, err)
		r := newRecorder(tc.answering)
		r.idle = func() {
			if len(r.got) == 0 {
				r.calls = "" // loopback TCP has not delivered yet
				return
			}
			must(t, ours.SetReadDeadline(time.Unix(1, 0)))
		}
		if err := c.Receive(r); !errors.Is(err, os.ErrDeadlineExceeded) || r.calls != tc.want {
			t.Errorf("%+v: Receive() = %v after %q", tc, err, r.calls)
		}
	}
}

// echo answers each read from inside Receive.
type echo struct {
	conn *Conn
	buf  [64]byte
	bufs [1][]byte
}

func (e *echo) Space() (first, second []byte) { return nil, e.buf[:] }
func (e *echo) Idle()                         {}

func (e *echo) Received(n int) (bool, error) {
	e.bufs[0] = e.buf[:n]
	if _, err := e.conn.TryWrite(e.bufs[:], n-1); err != nil {
		return false, err
	}
	_, err := e.conn.WriteSome(e.bufs[:], n-1)
	return true, err
}

func TestExchangeLosesNoWakeUpAndAllocatesNothing(t *testing.T) {
	defer spin.Set(spin.Never, nil)
	for _, mode := range []spin.Mode{spin.Never, spin.Adaptive, spin.Always} {
		spin.Set(mode, func(int) int { return 1 })
		exchange(t, mode)
	}
}

func exchange(t *testing.T, mode spin.Mode) {
	c, _, peer := pair(t, "unix")
	done := make(chan error)
	go func() { done <- c.Receive(&echo{conn: c}) }()
	raw, err := peer.(syscall.Conn).SyscallConn()
	must(t, err)
	buf, got := make([]byte, 2), 0
	answer := spin.Reading(raw, func(fd uintptr, _ bool) spin.Outcome {
		n, _ := unix.Read(int(fd), buf)
		if got += max(n, 0); got < len(buf) {
			return spin.Nothing
		}
		got = 0
		return spin.Done
	})
	allocs := testing.AllocsPerRun(2000, func() {
		_, err := peer.Write(buf[:1])
		if err == nil {
			err = answer.Wait()
		}
		if err != nil {
			t.Fatal(err)
		}
	})
	c.Cut()
	if err := <-done; allocs != 0 || !errors.Is(err, io.EOF) {
		t.Errorf("mode %v: %v allocations for each exchange, then Receive() = %v", mode, allocs, err)
	}
}

func TestWritesResumeAtAnyByteOfManyBuffers(t *testing.T) {
	c, ours, peer := pair(t, "unix")
	must(t, c.SetBuffers(4096))
	rng := rand.NewChaCha8([32]byte{})
	bufs := make([][]byte, 3*maxIovecs)
	for i := range bufs {
		bufs[i] = make([]byte, rng.Uint64()%100) // some are empty
		_, _ = rng.Read(bufs[i])
	}
	want, got := bytes.Join(bufs, nil), make(chan []byte, 1)
	go func() {
		b, _ := io.ReadAll(peer)
		got <- b
	}()
	for sent := 0; sent < len(want); {
		n, err := c.WriteSome(bufs, sent)
		if err != nil || n == 0 {
			t.Fatalf("WriteSome() = %d, %v", n, err)
		}
		sent += n
	}
	ours.Close()
	if !bytes.Equal(<-got, want) {
		t.Error("the peer got other bytes")
	}
}

func TestFullSocketStopsOnlyWriteSomeUntilCut(t *testing.T) {
	c, _, _ := pair(t, "unix")
	must(t, c.SetBuffers(4096))
	bufs, sent := [][]byte{make([]byte, 1<<20)}, 0
	for n := 1; n > 0; sent += n {
		var err error
		n, err = c.TryWrite(bufs, 0)
		must(t, err)
	}
	if sent == 0 || sent > 32<<10 {
		t.Errorf("a socket with 4 KiB buffers took %d bytes", sent)
	}
	go c.Cut()
	if _, err := c.WriteSome(bufs, 0); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("WriteSome() = %v, want EPIPE", err)
	}
}

func TestClosedSocketIsAnError(t *testing.T) {
	c, ours, _ := pair(t, "unix")
	ours.Close()
	_, err := c.TryWrite([][]byte{{1}}, 0)
	for _, err := range []error{err, c.Receive(newRecorder(false)), c.SetBuffers(4096)} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("error = %v, want net.ErrClosed", err)
		}
	}
}

func TestOnlyARealSocketIsTaken(t *testing.T) {
	pipe, _ := net.Pipe()
	if _, err := New(pipe); err == nil {
		t.Error("New took a net.Pipe")
	}
}
