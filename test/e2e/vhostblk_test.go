package e2e

import (
	"bytes"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/blocktest"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func dialBlk(t *testing.T, a *harness.Attachment) *vhostclient.Blk {
	t.Helper()
	guest, err := vhostclient.DialBlk(a.Device, vhostclient.Config{}, vhostclient.BlkUsual)
	must(t, err)
	t.Cleanup(guest.Close)
	return guest
}

func TestABlkGuestsWriteOutlivesACutAndAKillWhileItsPagesChange(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	network := relay.Start(t, target.Portal())
	url := target.Via(network.Addr())
	a := r.LoginVhostBlk(url)
	guest := dialBlk(t, a)
	const blocks = 160

	for _, fault := range []func(){network.Cut, func() {
		a.Kill()
		network.Strand()
		a.TakeOver(url, "--vhost-blk", a.Device)
		must(t, guest.Reconnect(a.Device))
	}} {
		network.Hold()
		write := guest.Prepare(vhostclient.BlkCommand{Type: vhostclient.BlkTypeWrite, Out: harness.Random(1, blocks*512)})
		stop := blocktest.Scribble(write.Data.Bytes)
		write.Start()
		harness.Await(t, "the write to be sent", func() bool { return network.Held() > 0 })
		fault()
		err := write.Wait()
		stop()
		if err != nil || a.Stats().PIErrors != 0 {
			t.Fatalf("the write has ended with %v; %+v", err, a.Stats())
		}
		for lba := range int64(blocks) {
			if b := target.Stored(lba); b.Tuple() != (pi.Tuple{Guard: pi.Guard(b.Data()), RefTag: uint32(lba)}) {
				t.Fatalf("LBA %d has %+v", lba, b.Tuple())
			}
		}
	}
	newer, got := harness.Random(2, 512), make([]byte, 512)
	must(t, guest.Write(0, newer))
	network.Release() // the dead process's write reaches the target now, too late
	if must(t, guest.Read(0, got)); !bytes.Equal(got, newer) {
		t.Error("an old write has replaced a newer one")
	}
}

func TestABlkGuestHearsOfLostWritesOnceAndOnlyOnItsOwnVolume(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"at once", "after a new login"} {
		t.Run(how, func(t *testing.T) {
			r := harness.New(t)
			target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
			a := r.LoginVhostBlk(target.URL)
			guest := dialBlk(t, a)
			must(t, guest.Write(3, harness.Random(1, 512)))
			r.PowerCycle(target)
			must(t, guest.Read(3, make([]byte, 512)))

			if how != "at once" {
				r.Run("logout", a.Device) // it says that writes may be lost
				a.TakeOver(r.StartTarget(harness.DefaultFormat, 1<<20).URL, "--vhost-blk", a.Device)
				if guest.Reconnect(a.Device) == nil {
					t.Error("the guest was let onto another volume")
				}
				a.Logout()
				a.TakeOver(target.URL, "--vhost-blk", a.Device, "--pi", "off") // the guest cannot tell
				must(t, guest.Reconnect(a.Device))
			}
			if err := guest.Flush(); !errors.Is(err, vhostclient.ErrIO) {
				t.Errorf("the first flush: %v", err)
			}
			must(t, guest.Flush())
			a.Logout()
		})
	}
}
