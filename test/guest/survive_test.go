//go:build guest

package guest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

const (
	faults       = 10
	resumeWithin = 5 * time.Second
	busyDiskSize = 16 << 20
)

func TestGuestExt4LivesThroughKillsAndARestart(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busyDiskSize)
	a := r.LoginDevice(target.URL, "--pi", "require")
	fs := startBusyExt4(t, a.Device)
	var times []time.Duration
	for range faults {
		times = append(times, fs.timeToResume(func() {
			a.Signal(syscall.SIGKILL)
			a.TakeOver(target.URL, "--pi", "require")
		}))
	}
	harness.CheckDeadline(t, "from kill -9 to I/O", resumeWithin, times...)
	harness.CheckDeadline(t, "from restart to I/O", resumeWithin, fs.timeToResume(func() { r.Must("restart", a.Device) }))
	a.AwaitLog(`reason="restart`)
	checkShielded(t, a.PID)
	fs.finish(target.File)
}

// The faults come between commands. If an iSER connection ends while Linux 6.12's target
// holds one, the target can wait for it for ever, in isert_wait_conn.
func TestGuestExt4LivesThroughLIOBeingDisabled(t *testing.T) {
	for _, tc := range []struct {
		provider, host string
		flags          []string
	}{
		{"rdma-core", peer.RXE(t), []string{"--provider", "rdma-core", "--ublk"}}, // the queue's thread takes the completions
		{"iwarp", peer.SIW(t), []string{"--provider", "iwarp"}},
	} {
		t.Run(tc.provider, func(t *testing.T) {
			r := harness.New(t)
			image := emptyImage(t, r, busyDiskSize)
			lio := peer.StartLIO(t, peer.FileStore(t, image))
			url := "iser://" + lio.AddPortal(tc.host) + "/" + lio.Name + "/0"
			a := r.LoginDevice(url, tc.flags...)
			fs := startBusyExt4(t, a.Device)
			var times []time.Duration
			for range faults {
				fs.betweenCommands(func() { lio.Set("enable", "0") })
				times = append(times, fs.timeToResume(func() { lio.Set("enable", "1") }))
			}
			harness.CheckDeadline(t, "from enabling to I/O", resumeWithin, times...)
			if n := a.Reconnects(); n < faults {
				t.Errorf("there were only %d reconnects", n)
			}
			fs.betweenCommands(a.Kill)
			harness.CheckDeadline(t, "from login to I/O", resumeWithin, fs.timeToResume(func() { a.TakeOver(url, tc.flags...) }))
			fs.finish(image)
		})
	}
}

func TestGuestForcedLogoutFailsPendingIO(t *testing.T) {
	for _, fault := range []string{"dead target", "stalled target", "dead process"} {
		t.Run(fault, func(t *testing.T) {
			r := harness.New(t)
			target := r.StartTarget(harness.DefaultFormat, 1<<20)
			a := r.LoginDevice(target.URL)
			a.CheckForcedLogout(map[string]func(){
				"dead target":    target.Kill,
				"stalled target": target.Freeze,
				"dead process":   func() { a.Signal(syscall.SIGKILL) },
			}[fault])
			target.Kill()
		})
	}
}

func TestGuestAFullRuntimeFolderStopsOnlyNewLogins(t *testing.T) {
	r := harness.New(t)
	dir := mountOn(t, "tmpfs", "tmpfs", "size=64k,mode=700")
	r.Env = []string{"ISERCTL_RUNTIME_DIR=" + dir}
	fill := func() string {
		filler := filepath.Join(dir, "filler")
		if err := os.WriteFile(filler, make([]byte, 128<<10), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the folder gave %v", err)
		}
		return filler
	}
	target := r.StartTarget(harness.DefaultFormat, 1<<20)

	filler := fill()
	if got := r.Run("login", target.URL); got.Code == 0 || !strings.Contains(got.Stderr, dir) || !strings.Contains(got.Stderr, "no space left") {
		t.Fatalf("login exited %d: %s", got.Code, got.Stderr)
	}
	check(t, os.Remove(filler))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the refused login left %v", left)
	}

	a := r.LoginDevice(target.URL)
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Write(0, data)
	fill()
	a.Signal(syscall.SIGKILL)
	a.TakeOver(target.URL)
	disk.Expect(0, data)
}
