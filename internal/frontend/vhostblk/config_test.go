package vhostblk_test

import (
	"bytes"
	"errors"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi/lun"
)

const writeBackAt = 32

// The bytes follow struct virtio_blk_config in Linux's virtio_blk.h.
func TestTheConfigurationDescribesTheDisk(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{BlockSize: 4096}, geometry: func(g *block.Geometry) {
		g.PhysicalBlockSize, g.OptimalGranularity, g.OptimalTransfer, g.TrimGranularity = 16<<10, 32<<10, 1<<20, 64<<10
	}})
	g := r.linux()
	want := []byte{
		0, 0x20, 0, 0, 0, 0, 0, 0, // capacity
		0, 0, 0, 0, 126, 0, 0, 0, // size_max, seg_max
		0, 0, 0, 0, 0, 0x10, 0, 0, // geometry, blk_size
		2, 0, 8, 0, 0, 1, 0, 0, // topology
		1, 0, 64, 0, // wce, num_queues
		0, 0, 0x20, 0, 1, 0, 0, 0, 128, 0, 0, 0, // discard
		0, 0, 1, 0, 1, 0, 0, 0, 1, // write zeroes
		95: 0,
	}
	for _, offset := range []uint32{0, 0x100} { // Cloud Hypervisor's is VHOST_USER_CONFIG_OFFSET
		if got := g.Config(offset, len(want)); !bytes.Equal(got, want) {
			t.Errorf("at %#x: % x; %v", offset, got, g.Conn.Err)
		}
	}
	if got := g.Config(20, 4); !bytes.Equal(got, want[20:24]) {
		t.Errorf("a part is % x", got)
	}
}

func TestTheIDTellsVolumesApartAndNeverChanges(t *testing.T) {
	ids := map[string]bool{}
	for _, c := range []struct{ identity, serial, want string }{
		{"naa.600a0981234567890123456789abcdef", "SN 1", "^6979f3ab792dee7ffd59$"}, // by sha256sum
		{"naa.600a0981234567890123456789abcde0", "SN 1", "^[0-9a-f]{20}$"},
		{"", "SN 1", "^[0-9a-f]{20}$"},
	} {
		r := start(t, setup{info: func(i *lun.Info) { i.Vendor, i.Identity, i.Serial = "ARRAY", c.identity, c.serial }})
		req, err := r.linux().Do(command{Type: vhostclient.BlkTypeGetID, In: 20})
		id := string(req.Data.Bytes)
		if err != nil || !regexp.MustCompile(c.want).MatchString(id) || ids[id] || req.Written != 21 {
			t.Errorf("%+v: %q, %v", c, id, err)
		}
		ids[id] = true
	}
}

func TestADriverThatDoesNotFlushGetsDurableWrites(t *testing.T) {
	r := start(t, setup{})
	expectFUA := func(g *guest, when string, want bool) {
		t.Helper()
		for _, c := range []command{{Type: write, Out: make([]byte, 512)}, vhostclient.BlkRange(zero, 0, 8, 0)} {
			if r.seen(g, c).FUA != want {
				t.Errorf("%s, type %d: want FUA %v", when, c.Type, want)
			}
		}
	}
	for features, want := range map[uint64]bool{0: true, vhostclient.BlkConfigWCE: true, vhostclient.BlkFlush: false} {
		g := r.boot(vhostclient.Config{}, features)
		expectFUA(g, "with few features", want)
		g.Close()
	}

	g := r.linux()
	expectFUA(g, "at first", false)
	for _, mode := range []byte{0, 1} {
		must(t, g.SetConfig(writeBackAt, mode))
		expectFUA(g, "after a switch", mode == 0)
		must(t, errors.Join(g.Reset(), g.Start(vhostclient.BlkUsual, 0))) // QEMU keeps the mode through that
		r.restart(g)
		if expectFUA(g, "in the next process", mode == 0); g.Config(writeBackAt, 1)[0] != mode {
			t.Errorf("the configuration has lost mode %d", mode)
		}
		kept := make([]byte, 4) // a later version finds it at the end of the in-flight region
		if _, err := unix.Pread(g.InflightFD, kept, 16+1024*16+20); err != nil || le.Uint32(kept) != uint32(mode)+1 {
			t.Errorf("mode %d is kept as % x; %v", mode, kept, err)
		}
	}
	must(t, g.Reset())
	r.restart(g)
	expectFUA(g, "without word of the mode", true)
}

func TestAWriteThroughGuestStaysSoUntilItKnowsOtherwise(t *testing.T) {
	r := start(t, setup{})
	for name, meanwhile := range map[string]func(*guest){
		"a front end that reads the configuration before it starts the device": func(g *guest) {
			g.HangUp()
			must(t, g.Connect(r.path))
			g.Config(0, 57)
			must(t, g.Start(vhostclient.BlkUsual, 0))
		},
		// QEMU's vhost_user_blk_set_config then keeps the old mode, and Linux reads it back.
		"a switch whose answer is lost": func(g *guest) {
			must(t, g.Conn.CloseRead())
			if g.SetConfig(writeBackAt, 1) == nil {
				t.Fatal("the answer has come")
			}
			poll.Until(t.Context(), time.Minute, func() bool { return !r.server.InUse() })
			must(t, g.Reconnect(r.path))
		},
	} {
		g := r.linux()
		must(t, g.SetConfig(writeBackAt, 0))
		if meanwhile(g); !r.seen(g, command{Type: write, Out: make([]byte, 512)}).FUA {
			t.Errorf("after %s, a write is not durable", name)
		}
		g.Close()
	}
}

func TestTheFrontEndHearsOfGrowth(t *testing.T) {
	r := start(t, setup{})
	g := r.linux()
	must(t, g.OpenChannel())
	expectGrowth := func(meanwhile func()) {
		t.Helper()
		want := uint64(diskSize+r.growth.Add(1<<20)) / 512
		meanwhile()
		if err := g.AwaitConfigChange(); err != nil || le.Uint64(g.Config(0, 8)) != want {
			t.Fatalf("the capacity is not %d; %v", want, err)
		}
	}
	expectGrowth(r.server.Resized)
	must(t, g.Stop())
	expectGrowth(func() { // while the guest is paused
		r.server.Resized()
		must(t, g.Start(vhostclient.BlkUsual, 0))
	})
	expectGrowth(func() { // while no process serves it
		r.restart(g)
		must(t, g.OpenChannel())
	})
}
