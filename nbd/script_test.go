package nbd

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
)

// rig is a server on a socket of its own.
type rig struct {
	*Server
	t        testing.TB
	disk     *testDisk
	path     string
	drops    chan error
	renewals chan error
}

func newRig(t testing.TB, g block.Geometry, tune ...func(*Server)) *rig {
	disk := newTestDisk(t, g)
	r := serve(t, disk, tune...)
	r.disk = disk
	t.Cleanup(disk.release)
	return r
}

func serve(t testing.TB, disk block.Disk, tune ...func(*Server)) *rig {
	dir, err := os.MkdirTemp("", "nbd") // t.TempDir can be too long for a socket
	must(t, err)
	r := &rig{Server: NewServer(disk), t: t, path: filepath.Join(dir, "socket"), drops: make(chan error, 100)}
	r.OnDrop = func(err error) { r.drops <- err }
	r.renewals = make(chan error, 100)
	r.OnRenew = func(err error) { r.renewals <- err }
	for _, f := range tune {
		f(r.Server)
	}
	l, err := net.Listen("unix", r.path)
	must(t, err)
	served := make(chan error, 1)
	go func() { served <- r.Serve(l) }()
	t.Cleanup(func() {
		defer os.RemoveAll(dir)
		r.shutdown()
		must(t, <-served)
		if len(r.drops) > 0 {
			t.Errorf("a client was dropped: %v", <-r.drops)
		}
	})
	return r
}

func (r *rig) shutdown() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(r.t, r.Shutdown(ctx))
}

// kill cuts every connection, as the death of the process would.
func (r *rig) kill() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return r.Shutdown(ctx)
}

func (r *rig) expectDrop(want error) {
	r.t.Helper()
	wantErr(r.t, within(r.t, r.drops), want)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("error = %v, want %v", got, want)
	}
}

func within[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return v
}

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func noise(seed uint64, n int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b)
	return b
}

// The bytes below and in the tests are spelt from the protocol document, without
// the server's constants.
const (
	greetingHex = "4e42444d41474943 49484156454f5054 0003"
	optionHex   = "49484156454f5054"
	answerHex   = "0003e889045565a9"
)

func unhex(parts ...string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Join(parts, ""), " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func request(flags, cmd uint16, cookie, off uint64, size uint32) []byte {
	return unhex(fmt.Sprintf("25609513 %04x %04x %016x %016x %08x", flags, cmd, cookie, off, size))
}

func read(cookie, off uint64, size uint32) []byte { return request(0, 0, cookie, off, size) }

func write(cookie, off uint64, data []byte) []byte {
	return append(request(0, 1, cookie, off, uint32(len(data))), data...)
}

func flush(cookie uint64) []byte { return request(0, 3, cookie, 0, 0) }

func reply(errno uint32, cookie uint64) []byte {
	return unhex(fmt.Sprintf("67446698 %08x %016x", errno, cookie))
}

// script is a client that sends and expects exact bytes.
type script struct {
	*net.UnixConn
	t testing.TB
}

func (r *rig) dial() *script {
	r.t.Helper()
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: r.path})
	must(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	must(r.t, c.SetDeadline(time.Now().Add(patience)))
	return &script{c, r.t}
}

// greeted returns a client that may send options.
func (r *rig) greeted() *script {
	r.t.Helper()
	c := r.dial()
	c.expect(unhex(greetingHex))
	c.send(unhex("00000003"))
	return c
}

// client returns a client that may send requests.
func (r *rig) client() *script {
	r.t.Helper()
	c := r.greeted()
	c.send(unhex(optionHex, "00000001 00000000"))
	c.take(10)
	return c
}

func (c *script) send(parts ...[]byte) {
	c.t.Helper()
	_, err := c.Write(bytes.Join(parts, nil))
	must(c.t, err)
}

func (c *script) take(n int) []byte {
	c.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(c, b)
	must(c.t, err)
	return b
}

func (c *script) expect(parts ...[]byte) {
	c.t.Helper()
	want := bytes.Join(parts, nil)
	if got := c.take(len(want)); !bytes.Equal(got, want) {
		c.t.Fatalf("received\n%.200x, want\n%.200x", got, want)
	}
}

// expectReplies takes n good replies with size bytes of data each, for the
// cookies from 0, in any order.
func (c *script) expectReplies(n, size int) {
	c.t.Helper()
	seen := map[uint64]bool{}
	for range n {
		b := c.take(16 + size)
		cookie := binary.BigEndian.Uint64(b[8:])
		if !bytes.HasPrefix(b, reply(0, cookie)) || cookie >= uint64(n) || seen[cookie] {
			c.t.Fatalf("unexpected reply %x", b[:16])
		}
		seen[cookie] = true
	}
}

func (c *script) expectClosed() {
	c.t.Helper()
	if n, err := c.Read(make([]byte, 1)); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("Read() = %d, %v; want the end of the stream", n, err)
	}
}

// expectAlive shows that the stream has kept its framing.
func (c *script) expectAlive() {
	c.t.Helper()
	c.send(flush(0xa11e))
	c.expect(reply(0, 0xa11e))
}
