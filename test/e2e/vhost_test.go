package e2e

import (
	"bytes"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func TestAGuestsOpenWriteWaitsThroughAForcedLogoutForItsOwnVolume(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target, other := r.StartTarget(harness.DefaultFormat, 1<<20), r.StartTarget(harness.DefaultFormat, 1<<20)
	network := relay.Start(t, target.Portal())
	url := target.Via(network.Addr())
	a := r.LoginVhost(url)
	guest, err := vhostclient.Dial(a.Device)
	if err != nil {
		t.Fatal(err)
	}
	defer guest.Close()

	network.Hold()
	data := harness.Random(1, 512)
	write := guest.Prepare(vhostclient.Command{CDB: scsi.RW{Write: true, LBA: 3, Blocks: 1}.CDB16(), Out: data}).Start()
	harness.Await(t, "the write to be sent", func() bool {
		var stats struct {
			InFlight int `json:"in_flight"`
		}
		r.JSON(&stats, "stats", a.Device)
		return stats.InFlight == 1
	})
	r.Run("logout", "--force", a.Device) // it may say that writes are in doubt
	if err := write.Wait(); !errors.Is(err, vhostclient.ErrHungUp) {
		t.Fatalf("the write has ended with %v", err)
	}
	network.Cut()

	a.TakeOver(other.URL, "--vhost-scsi", a.Device)
	if guest.Reconnect(a.Device) == nil {
		t.Error("the guest was let onto another volume")
	}
	a.Logout()
	a.TakeOver(url, "--vhost-scsi", a.Device)
	if err := errors.Join(guest.Reconnect(a.Device), write.Wait()); err != nil || !bytes.Equal(target.Stored(3).Data(), data) {
		t.Errorf("the write has ended with %v, or has not landed", err)
	}
}
