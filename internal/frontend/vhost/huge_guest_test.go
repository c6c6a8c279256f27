//go:build guest

package vhost_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

func TestGuestHugePagesWorkAndCanFaultThoughSealed(t *testing.T) {
	setPool := func(pages string) { must(t, os.WriteFile("/proc/sys/vm/nr_hugepages", []byte(pages), 0)) }
	setPool("2")
	defer setPool("0")
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{HugePages: true, Memory: 4 << 20})
	m.Alloc(3 << 20) // the second region starts inside a page, and this is in the next
	got := send(m, 0, "huge")
	c := b.next()
	c.echo()
	if expectUsed(t, m.Rings[0], 0); string(got) != "huge" || c.queue.Sealed || !c.queue.Covered {
		t.Errorf("the echo is %q; sealed: %v; covered: %v", got, c.queue.Sealed, c.queue.Covered)
	}

	send(m, 1, "gone")
	c = b.next()
	must(t, unix.Fallocate(m.MemoryFD, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 2<<20, 2<<20))
	setPool("0")
	if c.echo() {
		t.Error("the chain was delivered")
	}
	b.expectDrop("is gone")
}
