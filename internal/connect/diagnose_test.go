package connect

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/iserctl/iserctl/iscsi"
)

// lateDialer connects once the probe has.
type lateDialer struct {
	iscsi.Dialer
	addr   string
	probed chan struct{}
}

func (d lateDialer) String() string { return d.addr }

func (d lateDialer) Dial(context.Context, iscsi.Limits, iscsi.Receiver) (iscsi.Datamover, error) {
	<-d.probed
	return nil, nil
}

func TestProbeLeavesTheHangUpToThePortal(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	late, dialed := lateDialer{addr: listener.Addr().String(), probed: make(chan struct{})}, make(chan error)
	go func() {
		_, err := diagnosingDialer{late, "iqn.2026-01.test:i", ""}.Dial(t.Context(), iscsi.Limits{}, nil)
		dialed <- err
	}()
	probe, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	close(late.probed)
	_ = probe.SetDeadline(time.Now().Add(100 * time.Millisecond))
	_, err = io.Copy(io.Discard, probe)
	if probe.Close(); !errors.Is(err, os.ErrDeadlineExceeded) || <-dialed != nil {
		t.Errorf("the probe hung up first, or the dial failed: %v", err)
	}
}
