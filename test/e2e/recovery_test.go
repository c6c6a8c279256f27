package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

const (
	busySize = 1 << 20
	// outage is long enough for the pause between logins to reach its longest.
	outage = 700 * time.Millisecond
)

// startCheckedLoad has workers write new data to their own blocks, and read it back.
func startCheckedLoad(t *testing.T, a *harness.Attachment) *harness.Load {
	t.Helper()
	client := a.Client()
	return harness.StartLoad(t, 4, func(worker, round int) error {
		want := bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(round<<8|worker)), 2048)
		got, off := make([]byte, len(want)), int64(worker*len(want))
		if _, err := client.WriteAt(want, off); err != nil {
			return err
		}
		if _, err := client.ReadAt(got, off); err != nil || bytes.Equal(got, want) {
			time.Sleep(time.Millisecond) // the other tests need the CPU more
			return err
		}
		return fmt.Errorf("worker %d read wrong data in round %d", worker, round)
	})
}

func stopLoad(t *testing.T, load *harness.Load) {
	t.Helper()
	_, err := load.Stop()
	must(t, err)
}

func checkResumeAfterRestarts(t *testing.T, a *harness.Attachment, kill, revive func()) {
	t.Helper()
	load := startCheckedLoad(t, a)
	var times []time.Duration
	for i := range 4 {
		load.AwaitProgress()
		kill()
		harness.Await(t, "the loss to show", func() bool { return a.Status().State == "recovering" })
		time.Sleep(outage + time.Duration(i)*100*time.Millisecond) // meets that pause at another point each time
		revive()
		start := time.Now()
		load.AwaitProgress()
		times = append(times, time.Since(start))
	}
	harness.CheckDeadline(t, "from the target's start to I/O", time.Second, times...)
	stopLoad(t, load)
	if s := a.Status(); s.State != "running" || a.Reconnects() != len(times) {
		t.Errorf("the state is %s after %d reconnects", s.State, a.Reconnects())
	}
	a.Logout("--force") // the target may have reported a power-on, which fails the last flush
}

func TestIOResumesWhenOurTargetIsBack(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartLastingTarget(harness.DefaultFormat, busySize)
	checkResumeAfterRestarts(t, r.LoginSocket(target.URL, "--pi", "require"),
		func() { target.Kill() }, func() { target = r.Revive(target, target.File) })
}

func TestIOResumesWhenTGTIsBack(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, busySize))
	checkResumeAfterRestarts(t, r.LoginSocket(tgt.URL(1)), tgt.Kill, tgt.Revive)
}

func TestIOFailsOverAndBack(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busySize)
	first, second := relay.Start(t, target.Portal()), relay.Start(t, target.Portal())
	a := r.LoginSocket(target.Via(first.Addr()), "--portal", second.Addr(), "--pi", "require")
	awaitPaths := func(states ...string) {
		t.Helper()
		want := fmt.Sprintf("[{%s %s} {%s %s}]", first.Addr(), states[0], second.Addr(), states[1])
		harness.Await(t, "the paths "+want, func() bool { return fmt.Sprint(a.Status().Paths) == want })
	}
	load := startCheckedLoad(t, a)
	reset := func(path *relay.Relay) time.Duration {
		t.Helper()
		load.AwaitProgress()
		start, before := time.Now(), a.Reconnects()
		path.SetBroken(true)
		path.Cut()
		harness.Await(t, "the failover", func() bool { return a.Reconnects() > before })
		load.AwaitProgress()
		return time.Since(start)
	}

	awaitPaths("active", "ready")
	times := []time.Duration{reset(first)}
	awaitPaths("down", "active")
	first.SetBroken(false)
	awaitPaths("ready", "active")
	times = append(times, reset(second)) // a path that is not yet steady is better than none
	awaitPaths("active", "down")
	second.SetBroken(false)
	awaitPaths("active", "ready")
	times = append(times, reset(first))
	harness.CheckDeadline(t, "from the reset to I/O", 2*time.Second, times...)

	first.SetBroken(false)
	start := time.Now()
	awaitPaths("active", "ready")
	t.Logf("failback after %v", time.Since(start).Round(time.Millisecond))
	second.SetBroken(true)
	second.Cut()
	load.AwaitProgress()
	stopLoad(t, load)
}

// awaitRefusal waits until the log and the list say that the volume is another.
func awaitRefusal(t *testing.T, a *harness.Attachment) {
	t.Helper()
	harness.Await(t, "the log to say why", func() bool {
		log, _ := os.ReadFile(a.LogFile)
		return bytes.Contains(log, []byte("this is not the volume that was attached"))
	})
	harness.Await(t, "the path to be foreign", func() bool { return a.Status().Paths[0].State == "foreign" })
}

func TestAnotherVolumeAtThePortalGetsNoIO(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	other := r.StartTarget(harness.DefaultFormat, busySize)
	other.Stop()
	target := r.StartLastingTarget(harness.DefaultFormat, busySize)
	a := r.LoginSocket(target.URL, "--recovery-timeout", "2s")
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Write(0, data)

	target.Stop()
	other = r.Revive(target, other.File)
	awaitRefusal(t, a)
	client := a.Client()
	_, writeErr := client.WriteAt(harness.Random(2, 4096), 0)
	_, readErr := client.ReadAt(make([]byte, 4096), 0)
	for op, err := range map[string]error{"write": writeErr, "read": readErr, "zeroing": client.WriteZeroes(0, 4096), "flush": client.Flush()} {
		if !errors.Is(err, syscall.EIO) {
			t.Errorf("a %s returned %v, want EIO", op, err)
		}
	}
	expectInFile(t, other.File, 0, make([]byte, busySize))

	other.Stop()
	r.Revive(target, target.File)
	harness.Await(t, "the disk to come back", func() bool { return a.Status().State == "running" })
	disk.Expect(0, data)
	a.Logout("--force")
}

// tgt keeps the session and raises no unit attention, so it takes a rescan to see the change.
func TestAnotherVolumeThatARescanFindsOnTGTGetsNoIO(t *testing.T) {
	t.Parallel()
	r, tgt, other := harness.New(t), tgttest.Start(t, tgttest.Disk(t, busySize)), tgttest.Disk(t, busySize)
	a := r.LoginSocket(tgt.URL(1))
	a.Open().Write(0, harness.Random(1, 4096))

	tgt.Admin("delete", "logicalunit", "--tid", "1", "--lun", "1")
	tgt.Admin("new", "logicalunit", "--tid", "1", "--lun", "1", "--backing-store", other)
	tgt.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "scsi_sn=other,scsi_id=other")
	if got := r.Run("rescan", a.Device); got.Code == 0 {
		t.Errorf("rescan printed %s", got.Stdout)
	}
	load := startCheckedLoad(t, a)
	awaitRefusal(t, a)
	a.Logout("--force")
	if rounds, err := load.Stop(); err == nil || slices.Max(rounds) > 0 {
		t.Errorf("the workers finished %v rounds, and the error is %v", rounds, err)
	}
	expectInFile(t, other, 0, make([]byte, busySize))
}

func TestForcedLogoutEndsWhateverIsBroken(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"dead target", "stalled target", "silent network", "dead process", "stopped process"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			target := r.StartLastingTarget(harness.DefaultFormat, busySize)
			network := relay.Start(t, target.Portal())
			a := r.LoginSocket(target.Via(network.Addr()))
			a.CheckForcedLogout(map[string]func(){
				"dead target":     target.Kill,
				"stalled target":  target.Freeze,
				"silent network":  network.Hold,
				"dead process":    func() { a.Signal(syscall.SIGKILL) },
				"stopped process": func() { a.Signal(syscall.SIGSTOP) },
			}[fault])
			target.Kill()
		})
	}
}
