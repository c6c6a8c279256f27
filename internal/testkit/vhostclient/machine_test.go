package vhostclient

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"
)

func TestHangUpIsSeenWhileAChildStillHasTheSocket(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.Listen("unix", path)
	must(err)
	defer l.Close()
	conn, err := DialConn(path)
	must(err)
	inherited, err := conn.File()
	must(err)
	defer inherited.Close()
	peer, err := l.Accept()
	must(err)
	defer peer.Close()

	(&Machine{Conn: conn}).HangUp()
	must(peer.SetReadDeadline(time.Now().Add(5 * time.Second)))
	if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the back end read %v", err)
	}
}
