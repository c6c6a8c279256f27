//go:build guest

package guest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// array is LIO with two ALUA groups in front of one store.
type array struct {
	t    *testing.T
	rig  *harness.Rig
	a, b *peer.Port
}

// settingUp keeps two arrays from mounting configfs at once.
var settingUp sync.Mutex

func startArray(t *testing.T) *array {
	t.Helper()
	settingUp.Lock()
	defer settingUp.Unlock()
	y := &array{t: t, rig: harness.New(t)}
	y.a, y.b = peer.StartALUA(t, peer.FileStore(t, emptyImage(t, y.rig, 1<<30)))
	return y
}

// reserve registers key and takes a reservation of that type.
func (y *array) reserve(disk *harness.Attachment, key, kind string) {
	y.t.Helper()
	y.rig.Must("reservation", "register", disk.Device, "--key", key)
	y.rig.Must("reservation", "reserve", disk.Device, "--key", key, "--type", kind)
}

// wantKeys checks which keys are registered, however often, and the reservation.
func (y *array) wantKeys(disk *harness.Attachment, want string) {
	y.t.Helper()
	var state struct {
		Keys        []string
		Reservation *struct{ Key, Type string }
	}
	y.rig.JSON(&state, "reservation", "show", disk.Device)
	slices.Sort(state.Keys)
	if got := fmt.Sprint(slices.Compact(state.Keys), " ", state.Reservation); got != want {
		y.t.Fatalf("the LUN has %s, want %s", got, want)
	}
}

// otherHost logs in through the second port alone.
func (y *array) otherHost() *harness.Attachment {
	y.t.Helper()
	return y.rig.LoginDevice(y.b.URL, "--initiator-name", "iqn.2026-12.test:other")
}

func (y *array) wantFenced(disk *harness.Attachment) {
	y.t.Helper()
	d := disk.Open()
	defer d.Close()
	if err := d.TryWrite(0, harness.Random(1, 4096)); !errors.Is(err, syscall.EIO) {
		y.t.Fatalf("a write of the host that is fenced gave %v", err)
	}
	disk.AwaitLog(`msg="reservation`, "level=error")
}

func (y *array) wantExplicitTransition(p *peer.Port) {
	y.t.Helper()
	if !p.SetByInitiator() {
		y.t.Error("the port in standby had no explicit transition")
	}
}

// awaitCarriers waits for a stretch in which LIO counts I/O on these ports, and only a watcher's few commands on the other.
func (y *array) awaitCarriers(load *harness.Process, when string, carriers ...*peer.Port) {
	y.t.Helper()
	const busy, quiet = 48, 8
	ports := []*peer.Port{y.a, y.b}
	before := []int{y.a.Commands(), y.b.Commands()}
	load.Await("the I/O to move "+when, func() bool {
		done := true
		for i, p := range ports {
			if n := p.Commands() - before[i]; slices.Contains(carriers, p) {
				done = done && n >= busy
			} else if n > quiet {
				before = []int{y.a.Commands(), y.b.Commands()}
				return false
			}
		}
		return done
	})
	y.t.Log("the I/O has moved", when)
}

// Its parts mostly wait for a path to become steady, so they run side by side.
func TestGuestTwoALUAGroupsOnLIO(t *testing.T) {
	var all sync.WaitGroup // t.Parallel would run only two at a time
	defer all.Wait()
	for name, part := range map[string]func(*array){
		"failover":  func(y *array) { y.runThroughEveryState("failover", y.a) },
		"spread":    func(y *array) { y.runThroughEveryState("spread", y.a, y.b) },
		"one holds": (*array).moveAndLoseAReservation,
	} {
		all.Go(func() { t.Run(name, func(t *testing.T) { part(startArray(t)) }) })
	}
}

// runThroughEveryState has fio verify its writes under a reservation of type 5, which a session
// without the key could not write to. usual are the ports that carry I/O while both are optimized.
func (y *array) runThroughEveryState(policy string, usual ...*peer.Port) {
	a, b := y.a, y.b
	disk := y.rig.LoginDevice(a.URL, "--portal", b.Portal, "--path-policy", policy)
	y.reserve(disk, "a1", "5")
	// It never gets round the disk, so a lost write cannot hide behind an older one.
	report, stop := y.rig.Path("fio.json"), y.rig.Path("stop")
	load := disk.StartFio("--output-format=json", "--output="+report, "--trigger-file="+stop, "--name=load", "--iodepth=8",
		"--rw=randwrite", "--bs=4k", "--rate_iops=60", "--fsync=32", "--verify=crc32c", "--verify_backlog=16", "--verify_fatal=1")
	y.awaitCarriers(load, "at the start", usual...)

	a.SetAccess(scsi.AccessNonOptimized)
	y.awaitCarriers(load, "off a port that is not optimized", b)

	// A watcher that is late would have the initiator undo the next states.
	a.AllowExplicit(false)
	b.AllowExplicit(false)
	before := b.Commands()
	b.SetAccess(scsi.AccessTransitioning)
	load.Await("a command to meet the transition", func() bool { return b.Commands() > before+2 })
	a.SetAccess(scsi.AccessOptimized)
	b.SetAccess(scsi.AccessStandby)
	y.awaitCarriers(load, "off a port in standby", a)

	b.SetAccess(scsi.AccessNonOptimized)
	a.SetAccess(scsi.AccessUnavailable)
	y.awaitCarriers(load, "off a port that is unavailable", b)

	a.SetAccess(scsi.AccessOptimized)
	b.SetAccess(scsi.AccessStandby)
	y.awaitCarriers(load, "back to the first port", a)

	b.AllowExplicit(true)
	a.Down()
	y.awaitCarriers(load, "to the only port that is left", b)
	y.wantExplicitTransition(b)

	a.Up()
	y.awaitCarriers(load, "back to a portal that was lost", usual...)

	check(y.t, os.WriteFile(stop, nil, 0o600))
	load.Succeed()
	jobs, err := fio.ReadReport(report, 1)
	check(y.t, err)
	var stats struct{ Errors int }
	if y.rig.JSON(&stats, "stats", disk.Device); stats.Errors != 0 || jobs[0].Read.Bytes < jobs[0].Write.Bytes/2 {
		y.t.Errorf("%d requests failed, and fio verified %d of %d bytes", stats.Errors, jobs[0].Read.Bytes, jobs[0].Write.Bytes)
	}
	y.wantKeys(disk, "[0xa1] &{0xa1 write-exclusive-registrants-only}")

	a.Down()
	y.rig.Must("reservation", "unregister", disk.Device)
	y.wantKeys(disk, "[] <nil>")
}

// moveAndLoseAReservation follows types 1 and 3 through failovers, and then a host that is preempted.
func (y *array) moveAndLoseAReservation() {
	a, b := y.a, y.b
	login := func() *harness.Attachment { return y.rig.LoginDevice(a.URL, "--portal", b.Portal, "--queues", "2") }
	write := func(disk *harness.Attachment, seed byte) {
		y.t.Helper()
		d, data := disk.Open(), harness.Random(seed, 256<<10)
		defer d.Close()
		for at := 0; at < len(data); at += 64 << 10 { // each has another queue's turn
			d.Write(int64(at), data[at:at+64<<10])
		}
		d.Expect(0, data)
	}
	disk, other := login(), y.otherHost()
	y.rig.Refused(28, "key 0xa1 is not registered", "reservation", "reserve", disk.Device, "--key", "a1")
	y.reserve(disk, "a1", "1")
	write(disk, 1)
	b.SetAccess(scsi.AccessStandby) // only the holder may change that
	a.Down()
	write(disk, 2)
	y.wantExplicitTransition(b)
	y.wantKeys(other, "[0xa1] &{0xa1 write-exclusive}")
	y.wantFenced(other)

	// Under type 3, LIO refuses even READ CAPACITY(16) to a session that does not hold it.
	y.rig.Must("reservation", "preempt", disk.Device, "--key", "a1", "--victim", "a1", "--type", "3")
	disk.Logout()
	a.Up()
	disk = login() // on the first port, where it has to find its key from the second
	write(disk, 3)
	y.wantKeys(other, "[0xa1] &{0xa1 exclusive-access}")

	y.rig.Must("reservation", "register", other.Device, "--key", "b2")
	y.rig.Must("reservation", "preempt", other.Device, "--key", "b2", "--victim", "a1", "--type", "5")
	a.Down()
	y.wantFenced(disk)
	y.wantKeys(other, "[0xb2] &{0xb2 write-exclusive-registrants-only}")
}
