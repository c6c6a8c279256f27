package vhost_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

const next, write, indirect = vhostclient.Next, vhostclient.Write, vhostclient.Indirect

func TestAChainMayMixDescriptorsAndCrossRegions(t *testing.T) {
	m := start(t, "", true).boot(vhostclient.Config{})
	r, table, in := m.Rings[0], m.Alloc(32), m.Alloc(6)
	const border = vhostclient.SecondRegion
	copy(m.Memory[border-2:], "across")
	desc{Addr: vhostclient.GuestBase + border - 2, Len: 6, Flags: next, Next: 9}.Put(r.Desc, 5)
	desc{Flags: next, Next: 2}.Put(r.Desc, 9) // empty, and so nowhere
	desc{Addr: table.Addr, Len: 32, Flags: indirect}.Put(r.Desc, 2)
	desc{Addr: in.Addr + 1, Len: 5, Flags: write | next, Next: 1}.Put(table, 0)
	desc{Addr: in.Addr, Len: 1, Flags: write}.Put(table, 1)
	r.Offer(5)
	r.Kick()
	if head, n, err := r.Await(); head != 5 || n != 6 || err != nil || string(in.Bytes) != "sacros" {
		t.Errorf("descriptor %d has %d bytes, %q; %v", head, n, in.Bytes, err)
	}
}

func TestTheIndexesWrap(t *testing.T) {
	m := start(t, "", true).boot(vhostclient.Config{QueueSize: 1024})
	r := m.Rings[0]
	heads := make([]uint16, 1000)
	for i := range heads {
		heads[i] = uint16(i) // its descriptor of zeros is an empty chain
	}
	for range 67 {
		r.Offer(heads...)
		r.Kick()
		expectUsed(t, r, heads...)
	}
	must(t, m.Stop())
	must(t, m.Start(0, 0))
	expectEcho(t, m)
}

func TestAnAddressOutsideEndsItsBuffer(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{Memory: 2 << 20})
	for _, addr := range []uint64{0, vhostclient.GuestBase + 2<<20, math.MaxUint64 - 3} {
		good, bad := m.Alloc(4), span{Addr: addr, Bytes: make([]byte, 8)}
		m.Rings[0].Chain(0, []span{bad, good}, []span{good, bad, good})
		m.Rings[0].Offer(0)
		m.Rings[0].Kick()
		c := b.next()
		if !c.Outside || c.Readable.Len != 0 || c.Writable.Len != 4 {
			t.Errorf("at %#x: outside %v, with %d and %d bytes", addr, c.Outside, c.Readable.Len, c.Writable.Len)
		}
		c.echo()
		expectUsed(t, m.Rings[0], 0)
	}
}

func TestABrokenRingCostsOnlyItsConnection(t *testing.T) {
	for name, c := range map[string]struct {
		descs []desc
		heads []uint16
		words string
	}{
		"a loop":           {[]desc{{Flags: next, Next: 1}, {Flags: next}}, nil, "loop"},
		"next is too high": {[]desc{{Flags: next, Next: 128}}, nil, "not in a table"},
		"an empty table":   {[]desc{{Flags: indirect}}, nil, "not in a table"},
		"a table outside":  {[]desc{{Addr: 8, Len: 16, Flags: indirect}}, nil, "outside"},
		"an odd table":     {[]desc{{Addr: vhostclient.GuestBase, Len: 17, Flags: indirect}}, nil, "odd length"},
		"a nested table":   {[]desc{{Addr: vhostclient.GuestBase, Len: 16, Flags: indirect}}, nil, "nested"},
		"read after write": {[]desc{{Flags: write | next, Next: 1}, {}}, nil, "follows"},
		"head is too high": {nil, []uint16{128}, "does not exist"},
		"too many heads":   {nil, make([]uint16, 129), "more entries"},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, "", true)
			m := b.boot(vhostclient.Config{})
			r := m.Rings[0]
			for i, d := range c.descs {
				d.Put(r.Desc, i)
				c.heads = []uint16{0}
			}
			r.Offer(c.heads...)
			r.Kick()
			if _, _, err := r.Await(); !errors.Is(err, vhostclient.ErrHungUp) {
				t.Fatal(err)
			}
			b.expectDrop(c.words)
			expectEcho(t, b.boot(vhostclient.Config{}))
		})
	}
}

func TestAHeadThatIsOpenCannotBeOfferedAgain(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	send(m, 3, "one")
	c := b.next()
	m.Rings[0].Offer(3)
	m.Rings[0].Kick()
	receive(t, c.queue.Connection().Done())
	if c.echo() {
		t.Error("a chain was delivered on a lost connection")
	}
	b.expectDrop("in use")
}

func TestLongChainsTakeBoundedMemory(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	r, pieces := m.Rings[0], slices.Repeat([]span{m.Alloc(1)}, 4000)
	for head := range uint16(40) {
		r.Chain(head, pieces, nil)
		r.Offer(head)
	}
	r.Kick()
	var open []taken
	for range 40 {
		open = append(open, b.next())
		if len(open)+len(b.chains) > 10 {
			t.Fatal("the device has more than 40,000 segments at once")
		}
		if len(open) == 6 {
			open[0].echo()
			open = open[1:]
		}
	}
	for _, c := range open {
		c.echo()
	}
}

func TestOnlyMemoryThatCannotFaultIsAnnounced(t *testing.T) {
	for unsealed, want := range map[bool]int64{false: 2 << 20, true: 0} {
		b := start(t, "", true)
		m := b.boot(vhostclient.Config{Memory: 2 << 20, Unsealed: unsealed})
		must(t, m.SendTable()) // which replaces the first
		if expectEcho(t, m); b.announced.Load() != want {
			t.Errorf("%d bytes are announced, want %d", b.announced.Load(), want)
		}
	}
}

func TestAFileThatShrinksCostsOnlyItsConnection(t *testing.T) {
	for _, inflight := range []bool{false, true} {
		for _, pending := range []bool{false, true} {
			b := start(t, "", false)
			m := b.boot(vhostclient.Config{Unsealed: true})
			send(m, 0, "one")
			c := b.next()
			if c.queue.Sealed || !c.queue.Covered {
				t.Error("the memory counts as sealed, or is not covered")
			}
			if !pending {
				c.echo()
			}
			if inflight {
				must(t, unix.Ftruncate(m.InflightFD, 0))
			} else {
				must(t, unix.Ftruncate(m.MemoryFD, 0))
			}
			switch {
			case pending && c.echo():
				t.Error("the chain was delivered")
			case !pending && inflight:
				send(m, 1, "two")
			case !pending:
				m.Rings[1].Kick()
			}
			must(t, m.AwaitHangUp())
			b.expectDrop("shrunk")
			m = b.boot(vhostclient.Config{})
			send(m, 0, "again")
			b.next().echo()
			expectUsed(t, m.Rings[0], 0)
		}
	}
}

func TestTheUsedIndexNeverCoversAnEntryThatIsGone(t *testing.T) {
	const end = 8 << 20
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{Unsealed: true})
	must(t, m.Stop())
	used := spanAt(m, end-4, len(m.Rings[0].Used.Bytes)) // only its flags and its index stay
	m.Rings[0].Used = used
	must(t, m.Start(0, 0))
	send(m, 1, "one")
	c := b.next()
	must(t, unix.Ftruncate(m.MemoryFD, end))
	if delivered, index := c.echo(), binary.LittleEndian.Uint16(used.Bytes[2:]); delivered || index != 0 {
		t.Errorf("the used index is %d; delivered: %v", index, delivered)
	}
	b.expectDrop("shrunk")
}

func TestAFullCallDescriptorBlocksNoCompletion(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	fd := m.Rings[0].CallFD
	_, _ = unix.Read(fd, make([]byte, 8)) // it may be empty
	_, err := unix.Write(fd, binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	must(t, errors.Join(err, unix.SetNonblock(fd, false)))
	send(m, 0, "one")
	c, delivered := b.next(), make(chan bool)
	go func() { delivered <- c.echo() }()
	if !receive(t, delivered) {
		t.Error("the chain was not delivered")
	}
}

func TestAGuestThatWantsNoInterruptGetsNone(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	r := m.Rings[0]
	for _, flags := range []byte{1, 0} {
		_, _ = unix.Read(r.CallFD, make([]byte, 8)) // it may be empty
		r.Avail.Bytes[0] = flags
		send(m, 0, "one")
		b.next().echo()
		_, _, used := r.Poll()
		if _, err := unix.Read(r.CallFD, make([]byte, 8)); !used || (err == nil) != (flags == 0) {
			t.Errorf("flags %d: used %v, and the eventfd gives %v", flags, used, err)
		}
	}
}

func TestSettleCoversChainsThatWereNotTakenYet(t *testing.T) {
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	send(m, 0, "control")
	control := b.next()
	defer control.echo()
	pieces := slices.Repeat([]span{m.Alloc(1)}, 4000) // so long that the queue takes only some at a time
	for head := range uint16(16) {
		m.Rings[1].Chain(head, pieces, nil)
		m.Rings[1].Offer(head)
	}
	m.Rings[1].Kick()
	settled := make(chan bool, 1)
	go func() { settled <- control.queue.Settle(1) }()
	for range 16 {
		c := b.next()
		if len(settled) > 0 {
			t.Error("Settle has returned early")
		}
		c.echo()
	}
	if !receive(t, settled) {
		t.Error("Settle has failed")
	}
}

// FuzzRing fills the descriptor table and the available ring. The connection may be lost,
// but nothing outside the guest's memory is reached, and the next guest is served.
func FuzzRing(f *testing.F) {
	table := span{Bytes: make([]byte, 64)}
	desc{Addr: vhostclient.GuestBase + 4096, Len: 8, Flags: next, Next: 1}.Put(table, 0)
	desc{Addr: vhostclient.GuestBase + 32, Len: 32, Flags: indirect}.Put(table, 1)
	desc{Addr: vhostclient.GuestBase + vhostclient.SecondRegion - 4, Len: 8, Flags: write}.Put(table, 2)
	f.Add(table.Bytes, []byte{0, 2})
	f.Add(bytes.Repeat([]byte{1}, 64), []byte{0, 1, 1})
	b := start(f, "", true)
	f.Fuzz(func(t *testing.T, descs, heads []byte) {
		m, err := vhostclient.NewMachine(vhostclient.Config{Queues: 2, QueueSize: 16, Memory: 2 << 20})
		must(t, err)
		defer m.Close()
		must(t, m.Connect(b.path))
		must(t, m.Start(0, 0))
		expectEcho(t, m)
		copy(m.Rings[0].Desc.Bytes, descs)
		for _, head := range heads {
			m.Rings[0].Offer(uint16(head))
		}
		m.Rings[0].Kick()
		if len(heads) > 0 && len(heads) < 1<<16 {
			if _, _, err := m.Rings[0].Await(); err != nil && !errors.Is(err, vhostclient.ErrHungUp) {
				t.Fatal(err)
			}
		}
		_ = m.Stop() // it fails if the connection is lost
	})
}
