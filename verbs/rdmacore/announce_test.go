//go:build cgo

package rdmacore

import (
	"bytes"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
)

func guestMemory(t *testing.T) []byte {
	memory, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory
}

// announce returns once the initiator has pinned what it is going to.
func (p pair) announce(memory []byte, pin bool) (withdraw func()) {
	c := p.initiator.Conn.(*conn)
	withdraw = c.Announce(memory, pin)
	for _, a := range c.announced.all() {
		a.pinning.Wait()
	}
	return withdraw
}

// fill has the target write to the pieces, and reports whether that took no copy.
func (p pair) fill(t *testing.T, pieces ...[]byte) (direct bool) {
	t.Helper()
	for _, b := range pieces {
		clear(b)
	}
	r, w := p.initiator.Register(0, verbs.Mapping{Data: pieces, Access: verbs.LocalWrite | verbs.RemoteWrite})
	data := verbstest.Pattern(w.Len)
	p.write(data, w, 0)
	if p.respond(r, w, byUs); !bytes.Equal(bytes.Join(pieces, nil), data) {
		t.Error("the data is wrong")
	}
	return w.Direct
}

func TestAnnouncedMemoryIsCopiedOnlyWhereItMustBe(t *testing.T) {
	for name, tc := range map[string]struct {
		provider    Provider
		addr, fault string
		pin, direct bool
	}{
		"window":                    {addr: anywhere, pin: true, direct: true},
		"window without a pin":      {addr: anywhere},
		"window whose pin fails":    {addr: anywhere, pin: true, fault: "ibv_reg_mr"},
		"window that is unconfined": {addr: on("rxe"), pin: true},
		"signature-key":             {provider: Provider{PIOffload: true}, addr: anywhere, pin: true, direct: true},
		"per-io":                    {provider: Provider{Registration: PerIO}, addr: on("rxe"), direct: true},
		"standing":                  {provider: Provider{Registration: Standing}, addr: anywhere, pin: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, memory := useStandIn(t), guestMemory(t)
			p := newPair(t, tc.provider, tc.addr)
			p.fill(t, p.arena[:512]) // which pins all else
			pinned := func() int { counts := s.counts(); return counts["+mr"] - counts["-mr"] }
			before := pinned()
			s.inject(tc.fault)
			withdraw := p.announce(memory[100:1<<19], tc.pin)
			s.inject("")
			if got, want := pinned() > before, tc.direct && tc.pin; got != want {
				t.Errorf("pinned is %v, want %v", got, want)
			}
			if got := p.fill(t, memory[5000:15000]); got != tc.direct {
				t.Errorf("direct is %v, want %v", got, tc.direct)
			}
			if p.fill(t, memory[4096:8192], memory[16384:20480]) || p.fill(t, memory[1<<19-512:][:1024]) {
				t.Error("a scatter list, or a buffer that leaves the range, was not copied")
			}
			r, w := p.initiator.Register(0, verbs.Mapping{Data: [][]byte{memory[5000:15000]}, Access: verbs.RemoteRead})
			if p.respond(r, w, byUs); w.Direct {
				t.Error("the data of a write was not copied")
			}
			if withdraw(); p.fill(t, memory[5000:15000]) || pinned() != before {
				t.Error("the memory is in use after it was withdrawn")
			}
			defer p.announce(memory, tc.pin) // the end of the link must free this one
		})
	}
}

func TestKeyToAnnouncedMemoryCoversOnlyItsBytes(t *testing.T) {
	for _, provider := range []Provider{{}, {Registration: PerIO}, {PIOffload: true}} {
		t.Run("", func(t *testing.T) {
			useStandIn(t)
			memory := guestMemory(t)
			p := newPair(t, provider, anywhere)
			withdraw := p.announce(memory, true)
			_, w := p.initiator.Register(0, verbstest.Sink(memory[4096:5120]))
			p.startWrite(verbstest.Pattern(8), w, w.Len)
			if p.initiator.Cause() == nil || !w.Direct || !bytes.Equal(memory, make([]byte, len(memory))) {
				t.Errorf("a Write behind %+v was not refused", w)
			}
			withdraw()
		})
	}
}

func TestPerIOPinsNoAnnouncedMemoryBeyondAUse(t *testing.T) {
	s, memory := useStandIn(t), guestMemory(t)
	p := newPair(t, Provider{Registration: PerIO}, anywhere)
	defer p.announce(memory, false)()
	pinned := func() int { counts := s.counts(); return counts["+mr"] - counts["-mr"] }
	before, r := pinned(), p.initiator.Regions()[0]
	// The sink of a Read of ours needs no remote rights, so a lasting registration would do for it.
	_, err := r.Map(&verbs.Mapping{Data: [][]byte{memory[4096:8192]}, Access: verbs.LocalWrite})
	must(t, err)
	if r.Finish(); pinned() != before {
		t.Error("memory that was announced without a pin stays registered")
	}
}

// readsInPlace reads what it has written into buf, and reports whether that took no copy.
func readsInPlace(t *testing.T, disk *lun.Disk, buf []byte) bool {
	t.Helper()
	c, want := newClient(disk), verbstest.Pattern(len(buf))
	must(t, c.do(block.OpWrite, 0, want))
	clear(buf)
	before := disk.Stats().DirectBytes
	if must(t, c.do(block.OpRead, 0, buf)); !bytes.Equal(buf, want) {
		t.Fatal(errWrongData)
	}
	return disk.Stats().DirectBytes > before
}

func TestAnnouncedMemoryOutlivesAReconnect(t *testing.T) {
	useStandIn(t)
	memory, provider := guestMemory(t), new(spy)
	disk := mustOpenDisk(t, provider, startTarget(t, Provider{}, anywhere), lun.PIOff)
	withdraw, buf := disk.Announce(memory, true), memory[8192:][:16384]
	await(t, "read in place", func() bool { return readsInPlace(t, disk, buf) })
	provider.last.Load().Close(errors.New("a pulled cable"))
	await(t, "reconnect", func() bool { return disk.Stats().Reconnects > 0 && disk.State() == lun.Running })
	await(t, "read in place on the new link", func() bool { return readsInPlace(t, disk, buf) })
	if withdraw(); readsInPlace(t, disk, buf) {
		t.Error("the memory is in use after it was withdrawn")
	}
}
