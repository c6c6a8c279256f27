package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func TestReservationsOnOurTarget(t *testing.T) {
	url := harness.New(t).StartTarget(harness.DefaultFormat, 1<<20).URL
	harness.CheckReservations(t, url)
	harness.CheckReservationOutlivesItsSession(t, url)
}

func TestReservationsOnTGT(t *testing.T) {
	_, url, _ := tgtLUN(t, 1, 1<<20, 512, "")
	harness.CheckReservations(t, url)
}

// tgt ties a key to one session, and not to the initiator's name and ISID as SPC asks.
func TestAReservationOnTGTIsTakenBackByPreempting(t *testing.T) {
	_, url, _ := tgtLUN(t, 1, 1<<20, 512, "")
	r := harness.New(t)
	a := r.LoginSocket(url)
	r.Must("reservation", "register", a.Device, "--key", "1")
	r.Must("reservation", "reserve", a.Device, "--key", "1")
	a.Logout()

	a = r.LoginSocket(url)
	r.Refused(28, "by another session", "reservation", "release", a.Device, "--key", "1")
	r.Must("reservation", "register", a.Device, "--key", "2")
	r.Refused(1, "not every target has --abort", "reservation", "preempt", a.Device, "--key", "2", "--victim", "1", "--abort")
	r.Must("reservation", "preempt", a.Device, "--key", "2", "--victim", "1")
	a.Open().Write(0, harness.Random(1, 512))
}

// Only the record can tell the next process its key, since tgt does not say who has one.
func TestAReservationOnTGTFollowsARestartAndATakeover(t *testing.T) {
	_, url, _ := tgtLUN(t, 1, 1<<20, 512, "")
	r := harness.New(t)
	a := r.LoginSocket(url, "--queues", "2")
	r.Must("reservation", "register", a.Device, "--key", "fedcba9876543210")
	r.Must("reservation", "reserve", a.Device, "--key", "fedcba9876543210")
	write := func() {
		disk := a.Open()
		defer disk.Close()
		for range 2 { // a turn for each queue
			disk.Write(0, harness.Random(1, 32<<10))
		}
	}
	r.Must("restart", a.Device)
	write()
	a.Kill()
	a.TakeOver(url, "--queues", "2", "--nbd-socket", a.Device)
	write()
	r.Must("reservation", "unregister", a.Device)
	if out := r.Must("reservation", "show", a.Device).Stdout; strings.Contains(out, "fedcba") {
		t.Errorf("the key is left:\n%s", out)
	}
}

func TestReservationSurvivesALostConnection(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	network := relay.Start(t, target.Portal())
	holder := r.LoginSocket(target.Via(network.Addr()))
	r.Must("reservation", "register", holder.Device, "--key", "1")
	r.Must("reservation", "reserve", holder.Device, "--key", "1", "--type", "exclusive-access")

	network.Cut()
	holder.AwaitLog("msg=reconnected")
	holder.Open().Write(0, harness.Random(1, 512))
	r.LoginSocket(target.URL).Open().ExpectError(syscall.EIO, 0, 512)
	r.Must("reservation", "release", holder.Device, "--key", "1")
}
