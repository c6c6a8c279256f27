package sock

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// socketOfKind returns the writer of one end of a pair of sockets, and the other end.
func socketOfKind(t *testing.T, kind, most int) (*RecordWriter, net.Conn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "")
		ends[i], err = net.FileConn(file)
		if file.Close(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { ends[i].Close() })
	}
	c, err := New(ends[0])
	if err != nil {
		t.Fatal(err)
	}
	return c.Records(most), ends[1]
}

func TestRecordsStayApart(t *testing.T) {
	w, peer := socketOfKind(t, unix.SOCK_SEQPACKET, 2)
	buf, ends := []byte("onetwothreefour"), []int{3, 6, 6, 11}
	for _, call := range [][2]int{{4, 7}, {11, 4}} {
		if n, err := w.Write(buf, ends, call[0], false); n != call[1] || err != nil {
			t.Fatalf("from byte %d it wrote %d: %v", call[0], n, err)
		}
	}
	for _, want := range []string{"wo", "three", "four"} {
		got := make([]byte, 100)
		if n, err := peer.Read(got); string(got[:n]) != want {
			t.Errorf("read %q and %v, want %q", got[:n], err, want)
		}
	}
}

func TestRecordsGoOnWhereTheSocketWasFull(t *testing.T) {
	w, peer := socketOfKind(t, unix.SOCK_STREAM, 4)
	buf := make([]byte, 2<<20)
	for i := range buf {
		buf[i] = byte(i % 251)
	}
	ends := []int{100, 1 << 20, 1<<20 + 1}
	written, err := w.Write(buf, ends, 0, false)
	if err != nil || written == len(buf) {
		t.Fatalf("a socket that nobody reads took %d bytes: %v", written, err)
	}
	var got bytes.Buffer
	done := make(chan error)
	go func() {
		_, err := io.CopyN(&got, peer, int64(len(buf)))
		done <- err
	}()
	for written < len(buf) {
		n, err := w.Write(buf, ends, written, true)
		if written += n; err != nil {
			t.Fatal(err)
		}
	}
	if err := <-done; err != nil || !bytes.Equal(got.Bytes(), buf) {
		t.Errorf("other bytes came: %v", err)
	}
}
