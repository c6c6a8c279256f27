package nbdclient

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("error = %v, want %v", got, want)
	}
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// server is the far end of a Client, spelt in the protocol document's bytes.
type server struct {
	net.Conn
	t *testing.T
}

func scripted(t *testing.T) (*Client, server) {
	near, far := net.Pipe()
	must(t, far.SetDeadline(time.Now().Add(30*time.Second)))
	c := start(near, export{size: 1 << 40, blockSize: 1, maxPayload: 4})
	t.Cleanup(func() {
		far.Close()
		c.Close()
	})
	return c, server{far, t}
}

func (s server) expect(want string) {
	s.t.Helper()
	got := make([]byte, len(unhex(want)))
	if _, err := io.ReadFull(s, got); err != nil || !bytes.Equal(got, unhex(want)) {
		s.t.Fatalf("received %x, %v; want %s", got, err, want)
	}
}

func (s server) send(b string) {
	s.t.Helper()
	_, err := s.Write(unhex(b))
	must(s.t, err)
}

func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func readAt(c *Client, p []byte, off int64) <-chan error {
	return background(func() error {
		_, err := c.ReadAt(p, off)
		return err
	})
}

func TestRequestsArePipelinedAndRepliesMatchedByCookie(t *testing.T) {
	c, s := scripted(t)
	p := make([]byte, 4)
	first := readAt(c, p[:2], 0x10)
	s.expect("25609513 0000 0000 0000000000000001 0000000000000010 00000002")
	second := readAt(c, p[2:], 0x20)
	s.expect("25609513 0000 0000 0000000000000002 0000000000000020 00000002")
	s.send("67446698 00000000 0000000000000002 0304")
	must(t, <-second)
	s.send("67446698 00000000 0000000000000001 0102")
	must(t, <-first)
	if !bytes.Equal(p, []byte{1, 2, 3, 4}) {
		t.Errorf("read %x", p)
	}
}

func TestLongWriteIsSplitAndCountsWhatSucceeded(t *testing.T) {
	c, s := scripted(t)
	var n int
	done := background(func() (err error) {
		n, err = c.WriteAt(unhex("010203040506"), 8)
		return err
	})
	s.expect("25609513 0000 0001 0000000000000001 0000000000000008 00000004 01020304")
	s.send("67446698 00000000 0000000000000001")
	s.expect("25609513 0000 0001 0000000000000002 000000000000000c 00000002 0506")
	s.send("67446698 0000001c 0000000000000002")
	wantErr(t, <-done, syscall.ENOSPC)
	if n != 4 {
		t.Errorf("WriteAt() counted %d bytes, want 4", n)
	}
}

func TestBrokenServerFailsEveryCall(t *testing.T) {
	for reply, want := range map[string]error{
		"668e33ef 00000000 0000000000000001":    syscall.EPROTO,
		"67446698 00000000 0000000000000009":    syscall.EPROTO,
		"67446698 00000000 0000000000000001 01": syscall.ECONNRESET,
	} {
		c, s := scripted(t)
		done := readAt(c, make([]byte, 2), 0)
		s.expect("25609513 0000 0000 0000000000000001 0000000000000000 00000002")
		s.send(reply)
		s.Close()
		wantErr(t, <-done, want)
		wantErr(t, c.Flush(), want)
	}
}

func TestCloseSaysGoodbyeAndFailsWaitingCalls(t *testing.T) {
	c, s := scripted(t)
	flushed := background(c.Flush)
	s.expect("25609513 0000 0003 0000000000000001 0000000000000000 00000000")
	closed := background(c.Close)
	s.expect("25609513 0000 0002 0000000000000000 0000000000000000 00000000")
	must(t, <-closed)
	wantErr(t, <-flushed, net.ErrClosed)
}

// nbdkit is handed its listening socket, so there is no start-up to wait for.
func dialNbdkit(t *testing.T) *Client {
	if _, err := exec.LookPath("nbdkit"); err != nil {
		t.Skip("nbdkit is not installed")
	}
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	defer l.Close()
	f, err := l.File()
	must(t, err)
	defer f.Close()
	cmd := exec.Command("sh", "-c", `LISTEN_PID=$$ LISTEN_FDS=1 exec nbdkit --filter=blocksize-policy memory 3G `+
		`blocksize-minimum=512 blocksize-maximum=64K blocksize-error-policy=error`)
	cmd.ExtraFiles = []*os.File{f}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c, err := Dial(path)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestAgainstNbdkit(t *testing.T) {
	c := dialNbdkit(t)
	if c.Size() != 3<<30 || c.BlockSize() != 512 {
		t.Errorf("%d bytes in blocks of %d", c.Size(), c.BlockSize())
	}
	const part = 200 << 10
	want := make([]byte, 8*part)
	var g errgroup.Group
	for i := range 8 {
		copy(want[i*part:], bytes.Repeat([]byte{byte(i + 1), 7, 9}, part/3))
		data := bytes.Clone(want[i*part:][:part])
		g.Go(func() error {
			_, err := c.WriteAt(data, int64(i*part))
			return err
		})
	}
	must(t, errors.Join(g.Wait(), c.WriteZeroes(512, 1024), c.Trim(7*part, c.Size()-7*part), c.Flush()))
	clear(want[512:1536])
	clear(want[7*part:]) // this plugin reads trimmed blocks as zeroes
	got := make([]byte, len(want))
	must(t, <-readAt(c, got, 0))
	if !bytes.Equal(got, want) {
		t.Error("the disk holds other data")
	}
	wantErr(t, <-readAt(c, got[:512], c.Size()), syscall.EINVAL)
	wantErr(t, c.Trim(0, -1), syscall.EINVAL)
	must(t, c.Flush())
}

// Whatever a server sends, Dial's checks hold and a read ends.
func FuzzServer(f *testing.F) {
	const answer = "0003e889045565a9 00000007"
	f.Add(unhex("4e42444d41474943 49484156454f5054 0003" +
		answer + "00000003 0000000c 0000 0000000000100000 0001" +
		answer + "00000003 0000000e 0003 00000002 00001000 00000005" +
		answer + "00000001 00000000" + "67446698 00000000 0000000000000001 01020304"))
	f.Add(unhex("4e42444d41474943 49484156454f5054 0001" + answer + "80000006 00000001 78"))
	f.Fuzz(func(t *testing.T, input []byte) {
		rest := bytes.NewReader(input)
		e, err := negotiate(struct {
			io.Reader
			io.Writer
		}{rest, io.Discard})
		if err != nil {
			return
		}
		if e.size < 0 || e.maxPayload < 1 || e.maxPayload%int64(e.blockSize) != 0 {
			t.Fatalf("accepted %+v", e)
		}
		near, far := net.Pipe()
		c := start(near, e)
		defer c.Close()
		done := readAt(c, make([]byte, 4), 0)
		_, _ = io.CopyN(io.Discard, far, 28)
		go func() { _, _ = io.Copy(io.Discard, far) }()
		_, _ = io.Copy(far, rest)
		far.Close()
		if err := <-done; err == nil && !bytes.Contains(input, unhex("67446698 00000000 0000000000000001")) {
			t.Error("a read succeeded without a reply")
		}
	})
}
