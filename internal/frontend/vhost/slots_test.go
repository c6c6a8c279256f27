package vhost_test

import (
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

// removeSecondRegion leaves the rings alone, and returns the payload that adds the region again.
func removeSecondRegion(m *vhostclient.Machine) []byte {
	const at = vhostclient.SecondRegion
	region := vhostclient.Words(0, vhostclient.GuestBase+at, uint64(len(m.Memory)-at), 4096+at, at)
	m.Conn.Confirm(vhostclient.RemMemReg, region)
	return region
}

func spanAt(m *vhostclient.Machine, at, n int) span {
	return span{Addr: vhostclient.GuestBase + uint64(at), Bytes: m.Memory[at:][:n]}
}

// QEMU's vhost_user_add_remove_regions removes before it adds, while the guest runs.
func TestAChainWaitsWhileItsRegionIsReplaced(t *testing.T) {
	defer vhost.SetRegionTime(time.Hour)()
	for _, table := range []bool{false, true} {
		m := start(t, "", true).boot(vhostclient.Config{})
		r, region := m.Rings[0], removeSecondRegion(m)
		there, out, in := spanAt(m, vhostclient.SecondRegion, 32), m.Alloc(5), m.Alloc(5)
		if !table {
			out = spanAt(m, vhostclient.SecondRegion+32, 5)
		}
		copy(out.Bytes, "hello")
		r.Chain(0, nil, []span{in})
		if list := r.Chain(1, []span{out}, []span{in}); table {
			copy(there.Bytes, list.Bytes)
			desc{Addr: there.Addr, Len: 32, Flags: indirect}.Put(r.Desc, 1)
		}
		r.Offer(0, 1)
		r.Kick()
		expectUsed(t, r, 0) // the other is looked at next
		m.Conn.Confirm(vhostclient.AddMemReg, region, m.MemoryFD)
		must(t, m.Conn.Err)
		if expectUsed(t, r, 1); string(in.Bytes) != "hello" {
			t.Errorf("table %v: the echo is %q", table, in.Bytes)
		}
		m.Close()
	}
}

func TestAChainWaitsOnlySoLongForARegion(t *testing.T) {
	defer vhost.SetRegionTime(50 * time.Millisecond)()
	b := start(t, "", false)
	m := b.boot(vhostclient.Config{})
	removeSecondRegion(m)
	m.Rings[0].Chain(0, []span{spanAt(m, vhostclient.SecondRegion, 5)}, nil)
	m.Rings[0].Offer(0)
	m.Rings[0].Kick()
	c := b.next()
	if !c.Outside {
		t.Error("the chain lies inside the memory")
	}
	c.echo()
}
