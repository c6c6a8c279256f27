package e2e

import (
	"bytes"
	"errors"
	"strings"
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

func TestAGuestHearsOfLostWritesAfterARestartOrANewLogin(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"restart", "logout"} {
		t.Run(how, func(t *testing.T) {
			r := harness.New(t)
			target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
			a := r.LoginVhost(target.URL)
			guest, err := vhostclient.Dial(a.Device)
			must(t, err)
			defer guest.Close()
			must(t, guest.Write(3, 512, harness.Random(1, 512), nil))
			r.PowerCycle(target)
			must(t, guest.Read(3, 512, make([]byte, 512), nil))

			if out := r.Run(how, a.Device); how == "logout" {
				if !strings.Contains(out.Stderr, "may have lost writes") {
					t.Errorf("the logout said %q", out.Stderr)
				}
				a.TakeOver(target.URL, "--vhost-scsi", a.Device)
			}
			flush := func() error {
				must(t, guest.Reconnect(a.Device))
				must(t, guest.Write(4, 512, harness.Random(2, 512), nil))
				_, err := guest.Do(vhostclient.Command{CDB: scsi.SynchronizeCache()})
				return err
			}
			if err := flush(); !errors.Is(err, scsi.Sense{Key: scsi.KeyHardwareError, Code: scsi.CodeWriteError}) {
				t.Errorf("the first flush: %v", err)
			}
			must(t, flush())
			a.Logout()
		})
	}
}
