package vhost_test

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

var words = vhostclient.Words

func TestABadMessageCostsOnlyItsConnection(t *testing.T) {
	pipe, other, err := os.Pipe()
	must(t, err)
	defer pipe.Close()
	defer other.Close()
	const memory, notEventFD = -1, -2
	for name, c := range map[string]struct {
		request uint32
		payload []byte
		fds     []int
		words   string
	}{
		"unknown":             {99, nil, nil, "not supported"},
		"short":               {vhostclient.SetVringAddr, words(0), nil, "8 bytes, not 40"},
		"long":                {vhostclient.SetMemTable, make([]byte, 4096), nil, "header"},
		"a stray descriptor":  {vhostclient.GetFeatures, nil, []int{memory}, "1 descriptors"},
		"many descriptors":    {vhostclient.SetOwner, nil, []int{-1, -1, -1, -1, -1, -1, -1, -1, -1}, "more descriptors"},
		"no descriptor":       {vhostclient.SetVringCall, words(0), nil, "0 descriptors"},
		"a pipe to call":      {vhostclient.SetVringCall, words(0), []int{notEventFD}, "not an eventfd"},
		"no kick":             {vhostclient.SetVringKick, words(0x100), nil, "not polled"},
		"no such queue":       {vhostclient.SetVringEnable, words(3), nil, "num_queues"},
		"an odd size":         {vhostclient.SetVringNum, words(100 << 32), nil, "power of two"},
		"a region for one":    {vhostclient.SetInflightFD, words(1<<20, 1<<20, 1), []int{memory}, "no room"},
		"rings outside":       {vhostclient.SetVringAddr, words(0, 1<<40, 1<<40, 1<<40, 0), nil, "inside the guest's memory"},
		"rings not aligned":   {vhostclient.SetVringAddr, words(0, 8192, 8194, 8192, 0), nil, "not aligned"},
		"packed rings":        {vhostclient.SetFeatures, words(1 << 34), nil, "packed=off"},
		"protocol features":   {vhostclient.SetProtocolFeatures, words(2), nil, "not offered"},
		"a table that lies":   {vhostclient.SetMemTable, words(2, 0, 4096, 0, 0), []int{memory}, "does not fit"},
		"past the file":       {vhostclient.SetMemTable, words(1, 0, 4096, 0, 16<<20), []int{memory}, "cannot be mapped"},
		"a region that wraps": {vhostclient.SetMemTable, words(1, math.MaxUint64-9, 4096, 0, 0), []int{memory}, "last address"},
		"a pipe for memory":   {vhostclient.SetMemTable, words(1, 0, 4096, 0, 0), []int{notEventFD}, "regular file"},
		"a huge region":       {vhostclient.GetInflightFD, words(0, 0, math.MaxUint32), nil, "num_queues"},
		"a small region":      {vhostclient.SetInflightFD, words(64, 0, 2|128<<16), []int{memory}, "cannot be the region"},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, "", true)
			m := b.boot(vhostclient.Config{})
			for i, fd := range c.fds {
				c.fds[i] = map[int]int{memory: m.MemoryFD, notEventFD: int(other.Fd())}[fd]
			}
			m.Conn.Send(c.request, c.payload, c.fds...)
			must(t, m.AwaitHangUp())
			b.expectDrop(c.words)
			expectEcho(t, b.boot(vhostclient.Config{}))
		})
	}
}

func TestMemoryThatIsNotSharedIsNamed(t *testing.T) {
	b := start(t, "", true)
	c, err := vhostclient.DialConn(b.path)
	must(t, err)
	c.Send(vhostclient.SetFeatures, words(1<<32))
	c.Get(vhostclient.GetFeatures, nil)
	must(t, c.Close()) // as QEMU does if no memory has a file
	b.expectDrop("share=on")

	b = start(t, "", true)
	m := b.boot(vhostclient.Config{})
	private, err := unix.Mmap(m.MemoryFD, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE)
	must(t, err)
	m.Conn.Send(vhostclient.SetMemTable, words(1, 0, 4096, uint64(uintptr(unsafe.Pointer(&private[0]))), 0), m.MemoryFD)
	b.expectDrop("share=on")
	must(t, unix.Munmap(private))
}

func TestASecondMachineIsTurnedAway(t *testing.T) {
	b := start(t, "", true)
	first := b.boot(vhostclient.Config{})
	for range 2 {
		second, err := vhostclient.DialConn(b.path)
		must(t, err)
		if second.Get(vhostclient.GetFeatures, nil); second.Err == nil {
			t.Error("it was answered")
		}
		second.Close()
	}
	b.expectDrop("another virtual machine")
	if expectEcho(t, first); len(b.dropped) > 0 || !b.InUse() {
		t.Errorf("%d more reports; in use: %v", len(b.dropped), b.InUse())
	}
}

func TestAStopOrANewTableWaitsForOpenChains(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	for _, change := range []func() error{m.SendTable, m.Stop} {
		got := send(m, 7, "old table")
		c, changed := b.next(), make(chan error, 1)
		go func() { changed <- change() }()
		receive(t, c.ctx.Done())
		if len(changed) > 0 || !c.echo() {
			t.Error("the change has not waited")
		}
		must(t, receive(t, changed))
		if expectUsed(t, m.Rings[0], 7); string(got) != "old table" {
			t.Errorf("the echo is %q", got)
		}
	}
	send(m, 8, "while it is stopped")
	must(t, m.Start(0, 0))
	b.next().echo()
	expectUsed(t, m.Rings[0], 8)
}

func TestARebootStartsAfresh(t *testing.T) {
	m := start(t, "", true).boot(vhostclient.Config{})
	for range 3 {
		expectEcho(t, m)
		must(t, m.Reset())
		must(t, m.Start(0, 0))
	}
}

func TestANewConnectionWaitsForTheOldOnesChains(t *testing.T) {
	b := start(t, "", false)
	old := b.boot(vhostclient.Config{})
	send(old, 0, "old")
	c := b.next()
	old.Close()

	m, err := vhostclient.NewMachine(vhostclient.Config{Queues: 2})
	must(t, err)
	defer m.Close()
	connected := make(chan error, 1)
	go func() { connected <- m.Connect(b.path) }()
	receive(t, c.queue.Connection().Done())
	if string(c.Readable.Segments[0]) != "old" || len(connected) > 0 { // its memory is still mapped
		t.Error("the old connection is gone already")
	}
	c.echo()
	must(t, receive(t, connected))
	if got := [3]bool{<-b.sessions, <-b.sessions, <-b.sessions}; got != [3]bool{true, false, true} {
		t.Errorf("the sessions open and close as %v", got)
	}
}

func TestShutdownAnswersWhatItHasTaken(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	send(m, 4, "one")
	c := b.next()
	go b.Shutdown(context.Background())
	receive(t, c.ctx.Done())
	c.echo()
	expectUsed(t, m.Rings[0], 4)
	if must(t, m.AwaitHangUp()); len(b.dropped) > 0 {
		t.Error(<-b.dropped)
	}
}

func TestNoQueueGoesOnWhileAnotherDrains(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{Queues: 3})
	var chains []taken
	for _, ring := range m.Rings[1:] {
		ring.Chain(0, []span{m.Alloc(1)}, nil)
		ring.Offer(0)
		ring.Kick()
		chains = append(chains, b.next())
	}
	go b.Shutdown(context.Background())
	for _, c := range chains {
		defer c.echo()
		receive(t, c.ctx.Done())
	}
}

// die has a backend of volume "a" leave heads 9 and 2 open, in that order, with 5 between them completed.
func die(t *testing.T) *vhostclient.Machine {
	b := start(t, "a", false)
	m := b.boot(vhostclient.Config{})
	var chains [3]taken
	for i, head := range []uint16{9, 5, 2} {
		send(m, head, "text")
		chains[i] = b.next()
	}
	chains[1].echo()
	b.Shutdown(ended())
	chains[0].echo()
	chains[2].echo()
	must(t, m.AwaitHangUp())
	expectUsed(t, m.Rings[0], 5)
	send(m, 1, "late")
	return m
}

func TestTheNextProcessRunsEachOpenChainOnce(t *testing.T) {
	for name, when := range map[string]func(region []byte){
		"between completions": func([]byte) {},
		// The offsets are those of QueueRegionSplit in the specification.
		"after the used index has moved": func(region []byte) { region[14], region[16+5*16] = 0, 1 },
		"before the last write":          func(region []byte) { region[14] = 0 },
	} {
		t.Run(name, func(t *testing.T) {
			m := die(t)
			region, err := unix.Mmap(m.InflightFD, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			must(t, err)
			when(region)
			must(t, unix.Munmap(region))
			must(t, m.Reconnect(start(t, "a", true).path))
			expectUsed(t, m.Rings[0], 9, 2, 1)
			expectEcho(t, m)
		})
	}
}

func TestAGuestIsNotLetOntoAnotherVolume(t *testing.T) {
	m, other := die(t), start(t, "b", true)
	if m.Reconnect(other.path) == nil {
		t.Fatal("the queues have started")
	}
	other.expectDrop("another volume")
	must(t, m.Reconnect(start(t, "a", true).path))
	expectUsed(t, m.Rings[0], 9, 2, 1)
}

func TestAGuestIsLetOntoItsVolumeUnderANewName(t *testing.T) {
	must(t, die(t).Reconnect(start(t, "renamed a", true).path))
}

// A later version must find the trailer as this one has left it.
func TestTheTrailerKeepsItsLayout(t *testing.T) {
	m, b := die(t), start(t, "a", true)
	b.size.Store(0x0102)
	must(t, m.Reconnect(b.path))
	got := make([]byte, 25)
	n, err := unix.Pread(m.InflightFD, got, 2*(16+1024*16))
	if want := words(0xaf63dc4c8601ec8c, 0x0102, 0); err != nil || !slices.Equal(got[:n], want) { // FNV-1a of "a"
		t.Errorf("% x, %v", got[:n], err)
	}
}

func TestAGuestIsNotLetOntoASmallerVolume(t *testing.T) {
	m, larger, smaller := die(t), start(t, "a", true), start(t, "a", true)
	larger.size.Store(2)
	smaller.size.Store(1)
	if must(t, m.Reconnect(larger.path)); m.Reconnect(smaller.path) == nil {
		t.Fatal("the queues have started")
	}
	smaller.expectDrop("another volume")
}

// FuzzMessages sends requests to a back end whose queues run. Each takes its number, its
// descriptors, its length and its payload from the input. The next front end must be served.
func FuzzMessages(f *testing.F) {
	for request := range byte(40) {
		f.Add(append([]byte{request, request % 3, 8}, words(1, 0, 0, 0, 0)...))
	}
	f.Add(append([]byte{vhostclient.SetMemTable, 1, 40}, words(1, 0, 1<<20, 4096, 0)...))
	f.Add(append([]byte{vhostclient.SetVringAddr, 0, 40}, words(0, 4096, 8192, 8194, 0)...))
	f.Add(append([]byte{vhostclient.SetInflightFD, 1, 24}, words(1<<16, 8, 2|128<<16)...))
	b := start(f, "", true)
	f.Fuzz(func(t *testing.T, input []byte) {
		m, err := vhostclient.NewMachine(vhostclient.Config{Queues: 2, Memory: 2 << 20})
		must(t, err)
		defer m.Close()
		must(t, m.Connect(b.path))
		must(t, m.Start(0, 0))
		expectEcho(t, m)
		for len(input) >= 3 {
			fds := [][]int{nil, {m.MemoryFD}, {m.Rings[0].CallFD}, {m.InflightFD}, {m.MemoryFD, m.InflightFD}}[input[1]%5]
			n := min(int(input[2]), len(input)-3)
			m.Conn.Send(uint32(input[0]), input[3:][:n], fds...)
			input = input[3+n:]
		}
		_, _ = m.Conn.Write(binary.LittleEndian.AppendUint32(input, 1)) // a part of a header, if it still listens
		_ = m.Conn.CloseWrite()
		_, _ = io.Copy(io.Discard, m.Conn) // until it hangs up, in one way or the other
	})
}
