package nbd

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func smallBuffers(s *Server) { s.socketBuffer = 4096 }

func impatient(s *Server) { s.stallTimeout = 20 * time.Millisecond }

func TestClientPastTheLimitIsRefusedUntilOneLeaves(t *testing.T) {
	r := newRig(t, plain)
	first := r.client()
	for range 63 {
		r.client()
	}
	r.dial().expectClosed()
	r.expectDrop(errCrowded)
	first.send(request(0, 2, 0, 0, 0))
	first.expectClosed()
	r.client().expectAlive()
}

// The test disk checks at the end that each buffer came back once, and not early.
func TestBuffersComeBackHoweverAClientDies(t *testing.T) {
	for name, reach := range map[string]func(*rig, *script){
		"in a header": func(r *rig, c *script) {
			r.disk.hold()
			c.send(read(1, 0, 512), read(2, 0, 512)[:9])
			r.disk.awaitStarted(1)
		},
		"in the data of a write": func(r *rig, c *script) {
			c.send(write(1, 0, noise(1, 64<<10))[:5000])
			r.disk.awaitLent(1)
		},
		"while the disk has its requests": func(r *rig, c *script) {
			r.disk.hold()
			c.send(read(1, 0, 512), write(2, 0, noise(1, 512)))
			r.disk.awaitStarted(2)
		},
		"while it waits for memory": func(r *rig, c *script) {
			r.disk.set(func() { r.disk.held, r.disk.memory = true, 512 })
			c.send(read(1, 0, 512), read(2, 0, 512), read(3, 0, 512))
			r.disk.awaitBorrower()
		},
		"in the middle of a reply": func(_ *rig, c *script) {
			c.send(read(1, 0, 1<<20), read(2, 0, 1<<20))
			c.take(20000)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plain, smallBuffers)
			c := r.client()
			reach(r, c)
			c.Close()
			r.disk.release()
			r.disk.awaitLent(0)
			r.client().expectAlive()
		})
	}
}

func TestUnfinishedWriteNeverReachesTheDisk(t *testing.T) {
	r := newRig(t, plain)
	c := r.client()
	c.send(write(1, 0, noise(1, 1024))[:28+1023])
	must(t, c.CloseWrite())
	c.expectClosed()
	if got := r.disk.requests(); len(got) > 0 {
		t.Errorf("the disk got %+v", got)
	}
}

// The end of the stream arrives with the request, so its event may be spent.
func TestEndOfInputBehindARequestIsNoticed(t *testing.T) {
	r := newRig(t, plain)
	for range 200 {
		c := r.client()
		c.send(flush(1))
		must(t, c.CloseWrite())
		c.expect(reply(0, 1))
		c.expectClosed()
		c.Close()
	}
}

func TestWaitingForTheDiskIsNoStall(t *testing.T) {
	r := newRig(t, plain, smallBuffers, impatient)
	r.disk.set(func() { r.disk.held, r.disk.memory = true, 512 })
	c, idle := r.client(), r.client()
	c.send(write(0, 0, noise(1, 512)), write(1, 0, noise(2, 512)))
	r.disk.awaitBorrower()
	time.Sleep(5 * r.stallTimeout) // the absence of an event is the point
	r.disk.release()
	c.expectReplies(2, 0)
	idle.expectAlive()
}

func TestEachFinishedMessageRestartsTheStallClock(t *testing.T) {
	var (
		tr   transfer
		seen uint64
	)
	for range 3 {
		tr.begin()
		if tr.stuck(&seen) {
			t.Fatal("a new wait counts as stuck")
		}
		tr.end()
	}
	for range 2 {
		if tr.stuck(&seen) {
			t.Fatal("an idle connection counts as stuck")
		}
	}
}

func TestCompletionDoesNotWaitForAFullSocket(t *testing.T) {
	r := newRig(t, plain, smallBuffers)
	deaf := r.client()
	deaf.send(read(0, 0, 1<<20))
	r.disk.await("the read to run", func() bool { return len(r.disk.seen) == 1 && len(r.disk.queued)+len(r.disk.started) == 0 })
	deaf.send(read(1, 0, 1<<20))
	r.client().expectAlive() // by the goroutine that completed the reads
	deaf.expectReplies(2, 1<<20)
}

func TestShutdownAnswersPendingRequestsAndTakesNoMore(t *testing.T) {
	r := newRig(t, plain, smallBuffers)
	c, idle, haggling := r.client(), r.client(), r.greeted()
	idle.expectAlive()
	r.disk.hold()
	c.send(read(0, 0, 1<<20))
	r.disk.awaitStarted(1)
	done := background(func() error { return r.Shutdown(context.Background()) })
	idle.expectClosed() // every connection has been stopped by then
	haggling.expectClosed()
	c.send(flush(1))
	if len(done) > 0 {
		t.Fatal("Shutdown returned before the disk had finished")
	}
	r.disk.release()
	c.expectReplies(1, 1<<20)
	c.expectClosed()
	must(t, within(t, done))
}

func TestShutdownDoesNotWaitForEverForAStoppedClient(t *testing.T) {
	r := newRig(t, sized(1<<20), impatient, smallBuffers)
	c := r.client()
	c.send(read(1, 0, 1<<20))
	c.expect(reply(0, 1))
	must(t, within(t, background(func() error { return r.Shutdown(context.Background()) })))
}

func TestShutdownEndsAWaitForMemory(t *testing.T) {
	r := newRig(t, plain)
	r.disk.set(func() { r.disk.memory = 0 })
	c := r.client()
	c.send(read(1, 0, 512))
	r.disk.awaitBorrower()
	r.shutdown()
	c.expectClosed()
}

func TestExpiredShutdownCutsClientsAndLeavesTheDiskItsBuffers(t *testing.T) {
	r := newRig(t, plain)
	r.disk.hold()
	c := r.client()
	c.send(read(1, 0, 512))
	r.disk.awaitStarted(1)
	wantErr(t, r.kill(), context.Canceled)
	c.expectClosed()
	r.disk.awaitLent(1)
	r.disk.release()
	r.shutdown()
	r.disk.set(func() {
		if len(r.disk.lent) > 0 {
			t.Error("the second Shutdown returned before the buffer")
		}
	})
}

// faultyListener fails with each of errs in turn.
type faultyListener struct {
	net.Listener
	errs   []error
	closed bool
}

func (l *faultyListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, err
}

func (l *faultyListener) Close() error {
	l.closed = true
	return nil
}

func TestServeOutlastsAShortageOfDescriptorsButNotABrokenListener(t *testing.T) {
	broken := errors.New("broken")
	l := &faultyListener{errs: []error{os.NewSyscallError("accept", syscall.EMFILE), broken}}
	wantErr(t, NewServer(newTestDisk(t, plain)).Serve(l), broken)
	if !l.closed {
		t.Error("the listener is still open")
	}
}
