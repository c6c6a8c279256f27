//go:build guest

package nbd

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func TestGuestDetachEndsWhileTheDiskIsStalled(t *testing.T) {
	r, dev := attach(t, sized(32<<20), options(t))
	f := openDirect(t, dev)
	r.disk.set(func() { r.disk.held, r.disk.memory = true, 2<<20 })
	pending := writeAt(f, make([]byte, 32<<20), 0) // more than the socket holds
	awaitInFlight(t, dev, 0, 2)
	must(t, within(t, background(dev.Detach)))
	wantErr(t, within(t, pending), syscall.EIO)
}

// The deadlock that this rules out needs a timer to fire at the wrong moment, so
// the remedy is tested by itself.
func TestGuestRepliesFitTheSocketWithoutTheDriverReading(t *testing.T) {
	pair, err := newSocketPair()
	must(t, err)
	defer pair.close()
	reply := make([]byte, 16+1280<<10) // to the largest read by default
	for i := range 128 {
		if n, err := unix.SendmsgN(int(pair.ours.Fd()), reply, nil, nil, unix.MSG_DONTWAIT); n != len(reply) {
			t.Fatalf("the socket took %d bytes of reply %d: %v", n, i, err)
		}
	}
}

func TestGuestIOResumesAfterAStallWithAFullSocket(t *testing.T) {
	const reads = 40
	r, dev := attach(t, sized(64<<20), options(t))
	f := openDirect(t, dev)
	r.disk.set(func() { r.disk.held, r.disk.memory = true, 2<<20 })
	var g errgroup.Group
	for i := range reads {
		g.Go(func() error { return <-readAt(f, make([]byte, 1<<20), int64(i)<<20) })
	}
	awaitInFlight(t, dev, reads, 0)
	g.Go(func() error { return <-writeAt(f, make([]byte, 16<<20), reads<<20) })
	awaitInFlight(t, dev, reads, 1)
	time.Sleep(3 * requestTimer) // nothing tells when a timer has fired
	r.disk.release()
	must(t, within(t, background(g.Wait)))
}

// awaitInFlight waits until the driver has begun to send at least that many
// requests, and begins no more. With more to send, it is then blocked.
func awaitInFlight(t *testing.T, dev *Device, reads, writes int) {
	t.Helper()
	var last string
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(300 * time.Millisecond) {
		text, err := dev.node.read("inflight")
		must(t, err)
		var r, w int
		if _, _ = fmt.Sscan(text, &r, &w); r >= reads && w >= writes && text == last {
			return
		}
		last = text
	}
	t.Fatalf("the reads and writes in flight are %s, want %d and %d", last, reads, writes)
}
