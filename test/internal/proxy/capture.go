package proxy

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// A Recorder passes one TCP connection through and keeps its bytes, which unlike a capture takes no privilege.
type Recorder struct {
	t        testing.TB
	listener net.Listener
	done     chan struct{}

	mu   sync.Mutex
	dump strings.Builder // in the input format of text2pcap
}

// Record starts a Recorder in front of the server at addr.
func Record(t testing.TB, addr string) *Recorder {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	r := &Recorder{t: t, listener: listener, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		client, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", addr)
		if err != nil {
			client.Close()
			return
		}
		var both sync.WaitGroup
		both.Go(func() { r.pass('I', server, client) })
		both.Go(func() { r.pass('O', client, server) })
		both.Wait()
	}()
	return r
}

// Addr returns where the client should connect.
func (r *Recorder) Addr() string { return r.listener.Addr().String() }

// pass records each packet before it goes on, so that no reply comes before its request.
func (r *Recorder) pass(direction byte, to io.WriteCloser, from io.Reader) {
	defer to.Close()
	packet := make([]byte, 1460)
	for {
		n, err := from.Read(packet)
		if err != nil {
			return
		}
		r.mu.Lock()
		fmt.Fprintf(&r.dump, "%c 000000 % x\n", direction, packet[:n])
		r.mu.Unlock()
		if _, err := to.Write(packet[:n]); err != nil {
			return
		}
	}
}

// Capture waits for the connection to end, and returns a capture file in which the server has that port.
func (r *Recorder) Capture(port int) string {
	r.t.Helper()
	<-r.done
	dir := r.t.TempDir()
	text, file := filepath.Join(dir, "capture.txt"), filepath.Join(dir, "capture.pcapng")
	if err := os.WriteFile(text, []byte(r.dump.String()), 0o600); err != nil {
		r.t.Fatal(err)
	}
	if out, err := exec.Command("text2pcap", "-D", "-T", fmt.Sprint("49152,", port), text, file).CombinedOutput(); err != nil {
		r.t.Fatalf("text2pcap: %v\n%s", err, out)
	}
	return file
}
