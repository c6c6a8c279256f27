//go:build guest && cgo

package rdmacore

import (
	"context"
	"net"
	"os"
	"sync"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

// underSignals runs f while every thread keeps getting the signal with which Go preempts a goroutine.
func underSignals(f func()) {
	ctx, stop := context.WithCancel(context.Background())
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop()
	sender.Go(func() {
		for ctx.Err() == nil {
			threads, _ := procfs.AllThreads(os.Getpid())
			for _, thread := range threads {
				_ = unix.Tgkill(os.Getpid(), thread.PID, unix.SIGURG) // the thread may have ended
			}
		}
	})
	f()
}

// A listener on siw does not survive a connection that is dropped at once, so a
// plain socket takes its place here.
func TestGuestSignalsDropNoConnection(t *testing.T) {
	l, err := net.Listen("tcp", siw())
	must(t, err)
	var server sync.WaitGroup
	defer server.Wait()
	defer l.Close()
	server.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			_, err = conn.Read(make([]byte, 64))
			conn.Close()
			if err != nil {
				t.Errorf("a connection ended before its MPA request: %v", err)
				l.Close()
			}
		}
	})
	for i := 0; i < 10 && !t.Failed(); i++ {
		end := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide())
		underSignals(func() { wantError(t, end.Start(verbs.Params{})(), verbs.ErrRejected) })
	}
}
