package vhostblk_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

func (r *rig) expectDrop(g *guest, words string) {
	r.t.Helper()
	must(r.t, g.AwaitHangUp())
	if err := <-r.dropped; !strings.Contains(err.Error(), words) {
		r.t.Errorf("the reason is %q, want %q", err, words)
	}
	g.Close()
	next := r.linux()
	defer next.Close()
	must(r.t, next.Read(0, make([]byte, 512)))
}

func TestBadDescriptorsCostOnlyTheConnection(t *testing.T) {
	r := start(t, setup{})
	outside := span{Addr: 1 << 60, Bytes: make([]byte, 512)}
	for _, c := range []struct {
		words string
		spoil func(*vhostclient.BlkRequest)
	}{
		{"no header", func(q *vhostclient.BlkRequest) {
			q.Lay([]span{{Addr: q.Header.Addr, Bytes: make([]byte, 15)}}, []span{q.Status})
		}},
		{"no room for its status", func(q *vhostclient.BlkRequest) { q.Lay([]span{q.Header, q.Data}, nil) }},
		{"outside", func(q *vhostclient.BlkRequest) { q.Lay([]span{q.Header, q.Data, outside}, []span{q.Status}) }},
		{"outside", func(q *vhostclient.BlkRequest) { q.Lay([]span{q.Header, q.Data}, []span{q.Status, outside}) }},
		{"loop", func(q *vhostclient.BlkRequest) {
			vhostclient.Desc{Addr: q.Data.Addr, Len: 512, Flags: vhostclient.Next, Next: 1}.Put(q.Table, 1)
		}},
	} {
		r.serve() // a server reports one reason only once
		g := r.linux()
		req := g.Prepare(command{Type: write, Out: random(1, 512)})
		c.spoil(req)
		req.Start()
		r.expectDrop(g, c.words)
	}
	r.expectStored(0, make([]byte, 512))
}

func TestABadMessageCostsOnlyTheConnection(t *testing.T) {
	r, words := start(t, setup{}), vhostclient.Words
	for reason, send := range map[string]func(*guest){
		"does not have the size": func(g *guest) { g.Conn.Send(vhostclient.GetConfig, words(60<<32, 0)) },
		"cannot be written":      func(g *guest) { _ = g.SetConfig(0, 1) },
		"not a Unix socket":      func(g *guest) { g.Conn.Send(vhostclient.SetBackendReqFD, nil, g.MemoryFD) },
		"has no region":          func(g *guest) { g.Conn.Send(vhostclient.RemMemReg, words(0, 0, 4096, 0, 0)) },
		"cannot be mapped":       func(g *guest) { g.Conn.Send(vhostclient.AddMemReg, words(0, 0, 1<<40, 0, 0), g.MemoryFD) },
	} {
		g := r.linux()
		send(g)
		r.expectDrop(g, reason)
	}
}

func TestMemoryThatShrinksUnderARequestCostsOnlyTheConnection(t *testing.T) {
	for _, s := range []setup{{}, {tcp: true}, {tcp: true, target: clienttest.Options{NoPI: true}}} {
		r := start(t, s)
		for _, c := range []command{{Type: read}, {Type: write}} {
			if c.Type == write && s.target.NoPI {
				continue // it has been copied by then
			}
			r.serve()
			g := r.boot(vhostclient.Config{Unsealed: true}, vhostclient.BlkUsual)
			held := r.hold(1)
			req := g.Prepare(command{Type: c.Type})
			data := []span{{Addr: vhostclient.GuestBase + 8<<20, Bytes: make([]byte, 64<<10)}}
			if c.Type == write {
				req.Lay(append([]span{req.Header}, data...), []span{req.Status}).Start()
			} else {
				req.Lay([]span{req.Header}, append(data, req.Status)).Start()
			}
			pending := <-held
			must(t, unix.Ftruncate(g.MemoryFD, 8<<20+8192))
			r.release(pending)
			if err := req.Wait(); !errors.Is(err, vhostclient.ErrHungUp) {
				t.Errorf("%+v, type %d: the request has ended with %v", s, c.Type, err)
			}
			r.expectDrop(g, "shrunk")
		}
		if stats := r.Stats(); stats.Reconnects+stats.PIErrors+stats.Errors != 0 {
			t.Errorf("%+v: %+v", s, stats)
		}
	}
}

// A page of such a file may fault although it has data, so zeros must not take its place.
func TestAFileThatIsNoMemfdIsStagedAndMayShrinkToo(t *testing.T) {
	r := start(t, setup{})
	g := r.boot(vhostclient.Config{Folder: t.TempDir()}, vhostclient.BlkUsual)
	data := random(1, 64<<10)
	if r.seen(g, command{Type: write, Out: data}).Buf == nil {
		t.Error("the write was not staged")
	}
	req := g.Prepare(command{Type: write})
	req.Lay([]span{req.Header, {Addr: vhostclient.GuestBase + 8<<20, Bytes: data}}, []span{req.Status})
	must(t, unix.Ftruncate(g.MemoryFD, 8<<20+4096))
	req.Start()
	r.expectDrop(g, "shrunk")
	r.expectStored(0, data)
}

// QEMU replaces a region with two messages, while the guest runs.
func TestAQueueWaitsWhileTheRegionOfItsRingsIsReplaced(t *testing.T) {
	r := start(t, setup{})
	g, data := r.linux(), random(1, 512)
	region := vhostclient.Words(0, vhostclient.GuestBase, vhostclient.SecondRegion, 4096, 0)
	g.Conn.Confirm(vhostclient.RemMemReg, region)
	req := g.Prepare(command{Type: write, Out: data}).Start()
	g.Conn.Confirm(vhostclient.AddMemReg, region, g.MemoryFD)
	must(t, errors.Join(g.Conn.Err, req.Wait()))
	r.expectStored(0, data)
}

func TestAnInterruptComesOnlyWhenAskedFor(t *testing.T) {
	r := start(t, setup{})
	g, held := r.linux(), r.hold(3)
	ring := g.Rings[0]
	for range 3 {
		g.Prepare(command{Type: read, In: 512}).Start() // which kicks only if asked to
	}
	pending := []*block.Request{<-held, <-held, <-held}
	_, _ = unix.Read(ring.CallFD, make([]byte, 8)) // it may be empty
	ring.InterruptAfter(2)
	for i, req := range pending {
		complete(req, nil)
		// The queue's own goroutine may be the one that tells the guest, and a stop waits for it.
		if i == 1 {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(ring.CallFD), Events: unix.POLLIN}}, 60_000); n != 1 && !errors.Is(err, unix.EINTR) {
				t.Fatalf("no interrupt has come: %v", err)
			}
		}
	}
	must(t, g.Stop())
	count := make([]byte, 8)
	if _, err := unix.Read(ring.CallFD, count); err != nil || le.Uint64(count) != 1 {
		t.Errorf("%d interrupts have come: %v", le.Uint64(count), err)
	}
}

func TestLostWritesFailOneFlushOfAllTheQueues(t *testing.T) {
	r := start(t, setup{})
	g, held := r.boot(vhostclient.Config{Queues: 2}, vhostclient.BlkUsual), r.hold(2)
	var owners []block.Owner
	for queue, want := range []error{vhostclient.ErrIO, nil} {
		flush := g.Prepare(command{Type: vhostclient.BlkTypeFlush, Queue: queue}).Start()
		req := <-held
		owners = append(owners, req.Owner)
		if complete(req, []error{block.ErrWritesLost, nil}[queue]); !errors.Is(flush.Wait(), want) {
			t.Errorf("queue %d: got %v, want %v", queue, flush.Wait(), want)
		}
	}
	if owners[0] != owners[1] {
		t.Error("the Disk takes the queues for two clients")
	}
}
