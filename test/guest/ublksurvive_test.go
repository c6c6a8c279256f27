//go:build guest

package guest

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func TestGuestUblkExt4LivesThroughKillsAndARestart(t *testing.T)       { ublkExt4Lives(t) }
func TestGuestLinux7UblkExt4LivesThroughKillsAndARestart(t *testing.T) { ublkExt4Lives(t) }

func ublkExt4Lives(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, busyDiskSize)
	flags := []string{"--ublk", "--pi", "require", "--queues", "2"}
	a := r.LoginDevice(target.URL, flags...)
	fs := startBusyExt4(t, a.Device)
	var times []time.Duration
	for range faults {
		times = append(times, fs.timeToResume(func() {
			a.Signal(syscall.SIGKILL)
			a.TakeOver(target.URL, flags...)
		}))
	}
	harness.CheckDeadline(t, "from kill -9 to I/O", resumeWithin, times...)
	harness.CheckDeadline(t, "from restart to I/O", resumeWithin, fs.timeToResume(func() { r.Must("restart", a.Device) }))
	a.AwaitLog(`reason="restart`)
	checkShielded(t, a.PID)
	fs.finish(target.File)
	if n := a.Stats().PIErrors; n != 0 {
		t.Errorf("pi_errors is %d", n)
	}
}

// fillQueue has fio write and verify while the target is frozen, and returns once the
// attachment has every tag. Then no command of its ring is left for the kernel to cancel.
func fillQueue(t *testing.T, target *harness.Target, a *harness.Attachment) *harness.Process {
	t.Helper()
	target.Freeze()
	fio := a.StartFio("--name=full", "--rw=randwrite", "--bs=4k", "--size=1m", "--iodepth=200", "--verify=crc32c", "--verify_fatal=1")
	fio.Await("128 requests", func() bool {
		writes, _ := strconv.Atoi(strings.Fields(sysfsOf(t, a.Device, "inflight"))[1])
		return writes >= 128
	})
	return fio
}

func TestGuestUblkLivesThroughAKillWithAFullQueue(t *testing.T)       { ublkFullQueue(t) }
func TestGuestLinux7UblkLivesThroughAKillWithAFullQueue(t *testing.T) { ublkFullQueue(t) }

func ublkFullQueue(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.Format{BlockSize: 4096, PIType: 1}, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk")
	check(t, os.WriteFile("/sys/block/"+strings.TrimPrefix(a.Device, "/dev/")+"/queue/nomerges", []byte("2"), 0))
	fio := fillQueue(t, target, a)
	a.Kill()
	check(t, syscall.Kill(target.PID(), syscall.SIGCONT))
	start := time.Now()
	a.TakeOver(target.URL, "--ublk")
	harness.CheckDeadline(t, "the takeover", resumeWithin, time.Since(start))
	fio.Succeed()
}

func TestGuestUblkForcedLogoutFailsPendingIO(t *testing.T)       { ublkForcedLogout(t) }
func TestGuestLinux7UblkForcedLogoutFailsPendingIO(t *testing.T) { ublkForcedLogout(t) }

func ublkForcedLogout(t *testing.T) {
	for _, fault := range []string{"stalled target", "dead process", "stopped process"} {
		t.Run(fault, func(t *testing.T) {
			r := newUblkRig(t)
			target := r.StartTarget(harness.DefaultFormat, 1<<20)
			a := r.LoginDevice(target.URL, "--ublk")
			a.CheckForcedLogout(map[string]func(){
				"stalled target":  target.Freeze,
				"dead process":    func() { a.Signal(syscall.SIGKILL) },
				"stopped process": func() { a.Signal(syscall.SIGSTOP) },
			}[fault])
			target.Kill()
		})
	}
}

func TestGuestLinux7UblkFencesBeforeItRepeatsAWrite(t *testing.T) {
	const size = 4096
	r := newUblkRig(t)
	url := r.StartTarget(harness.DefaultFormat, 1<<20, "--tcp-listen", "127.0.0.1:0").TCPURL()
	portal := strings.Split(url, "/")[2]
	network := relay.Start(t, portal)
	url = strings.Replace(url, portal, network.Addr(), 1)
	a := r.LoginDevice(url, "--ublk")
	disk, written := a.Open(), make(chan error, 1)
	network.Hold()
	go func() { written <- disk.TryWrite(0, harness.Random(1, size)) }()
	harness.Await(t, "the write to reach the relay", func() bool { return network.Held() > size })
	a.Kill()
	a.TakeOver(url, "--ublk")
	check(t, <-written)

	newer := harness.Random(2, size)
	disk.Write(0, newer)
	network.Release()
	disk.Expect(0, newer)
}

func TestGuestUblkReportsLostWritesOnceAcrossARestart(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk", "--queues", "2")
	disk := a.Open()
	disk.Write(0, harness.Random(1, 4096))
	r.PowerCycle(target)
	harness.Await(t, "the new session", func() bool { return a.Reconnects() > 0 && a.Status().State == "running" })
	r.Must("restart", a.Device)

	device, err := os.Open(a.Device)
	check(t, err)
	expectErrno(t, "the first flush", device.Sync(), syscall.EIO)
	check(t, errors.Join(device.Sync(), device.Close()))
	a.Logout()
}

// The kernel reads the partition table as the device starts. Here the LUN answers the login, but no read.
func TestGuestUblkLoginEndsWhileTheLUNHangs(t *testing.T)       { ublkHungLUN(t) }
func TestGuestLinux7UblkLoginEndsWhileTheLUNHangs(t *testing.T) { ublkHungLUN(t) }

func ublkHungLUN(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			r := newUblkRig(t)
			target := r.StartTarget(harness.DefaultFormat, 1<<20, "--tcp-listen", "127.0.0.1:0")
			portal := strings.Split(target.TCPURL(), "/")[2]
			network := proxy.StartTCP(t, portal, false, false)
			network.StallAtBlocks()
			url := strings.Replace(target.TCPURL(), portal, network.Addr(), 1)
			login := r.Start("login", url, "--ublk", "--foreground")
			login.Await("a read", network.Stalled)
			check(t, syscall.Kill(login.PID(), signal))
			if signal == syscall.SIGKILL {
				harness.Await(t, "the process to be dead", func() bool { return strings.Contains(r.Run("list").Stdout, "dead") })
				r.Must("logout", url)
			}
			if got := login.Wait(); got.Code == 0 || got.Stdout != "" {
				t.Errorf("the login gave %+v", got)
			}
		})
	}
}

func TestGuestUblkKilledLoginLeavesNoDevice(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	before := len(ublkDevices())
	killLogin := func() {
		target.Freeze()
		login := r.Start("login", target.URL, "--ublk", "--foreground", "--login-timeout", "3m")
		login.Await("the character device", func() bool { return len(ublkDevices()) > before })
		login.Kill()
		check(t, syscall.Kill(target.PID(), syscall.SIGCONT))
	}
	killLogin()
	r.Must("logout", target.URL)
	if left := ublkDevices(); len(left) > before {
		t.Fatalf("logout has left %v", left)
	}
	killLogin()
	check(t, os.RemoveAll(r.RuntimeDir())) // now only the kernel knows of it
	r.LoginDevice(target.URL, "--ublk")
}

func TestGuestLinux7UblkTakeoverRefusesAnotherLUN(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk")
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Write(0, data)
	a.Kill()
	target.Stop()

	other := r.Serve(r.Path("other.img"), target.Format, "--size", "1MiB", "--listen", target.Portal(), "--name", target.Name())
	r.Refused(19, "not the volume that was attached", "login", target.URL, "--ublk")
	other.Stop()
	r.Revive(target, target.File)
	r.Refused(15, "differs", "login", target.URL, "--ublk", "--pi", "off")
	a.TakeOver(target.URL, "--ublk")
	disk.Expect(0, data)
	a.Logout()
}
