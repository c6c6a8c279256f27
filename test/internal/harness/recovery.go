package harness

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
)

// A Status is the part of "iserctl list" that faults change.
type Status struct {
	Device, State   string
	PID, Goroutines int
	Paths           []struct{ Portal, State string }
}

// Status returns what "iserctl list" shows now.
func (a *Attachment) Status() Status {
	a.rig.t.Helper()
	var list []Status
	a.rig.JSON(&list, "list")
	i := slices.IndexFunc(list, func(s Status) bool { return s.Device == a.Device })
	if i < 0 {
		a.rig.t.Fatalf("%s is not in the list", a.Device)
	}
	return list[i]
}

// Reconnects returns that counter of "iserctl stats".
func (a *Attachment) Reconnects() int {
	a.rig.t.Helper()
	var s struct{ Reconnects int }
	a.rig.JSON(&s, "stats", a.Device)
	return s.Reconnects
}

// Signal sends a signal to the attachment's process.
func (a *Attachment) Signal(s syscall.Signal) {
	a.rig.t.Helper()
	check(a.rig.t, syscall.Kill(a.PID, s))
}

// TakeOver repeats the login, which must give the same device a new process.
func (a *Attachment) TakeOver(url string, args ...string) {
	a.rig.t.Helper()
	var now Status
	if a.rig.JSON(&now, append([]string{"login", url}, args...)...); now.Device != a.Device || now.PID == a.PID {
		a.rig.t.Fatalf("login gave %s and process %d, after %s and process %d", now.Device, now.PID, a.Device, a.PID)
	}
	a.PID, a.loggedOut = now.PID, false
}

// StartLastingTarget is StartTarget on a port that stays free for Revive.
func (r *Rig) StartLastingTarget(f Format, size int64) *Target {
	r.t.Helper()
	return r.StartTarget(f, size, "--listen", tgttest.ReservePort(r.t))
}

// Revive serves a file on the port of a target that has ended. A test that
// calls it logs out by itself, since the clean-up stops the new target first.
func (r *Rig) Revive(g *Target, file string) *Target {
	r.t.Helper()
	return r.Serve(file, g.Format, "--listen", g.Portal())
}

// PowerCycle kills a target from StartLastingTarget, and revives it as after a power loss.
func (r *Rig) PowerCycle(g *Target) {
	r.t.Helper()
	g.Kill()
	// The target takes another boot's mark for one.
	mark, err := os.ReadFile(g.File + ".serving")
	check(r.t, err)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	check(r.t, err)
	boot = bytes.TrimSpace(boot)
	check(r.t, os.WriteFile(g.File+".serving", bytes.Replace(mark, boot, bytes.Repeat([]byte("0"), len(boot)), 1), 0))
	r.Revive(g, g.File)
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Freeze stops the process where it is, as a machine that hangs would.
func (p *Process) Freeze() { p.signal(syscall.SIGSTOP) }

// CheckForcedLogout has something break while writes are under way, and times "logout --force".
// The writes must end with it.
func (a *Attachment) CheckForcedLogout(fault func()) {
	t := a.rig.t
	t.Helper()
	disk := a.Open()
	block, err := syscall.Mmap(-1, 0, 64<<10, syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE) // aligned, for O_DIRECT
	check(t, err)
	load := StartLoad(t, 4, func(worker, _ int) error {
		_, err := disk.device.WriteAt(block, int64(worker*len(block)))
		return err
	})
	load.AwaitProgress()
	fault()

	start := time.Now()
	a.rig.Must("logout", "--force", a.Device)
	a.loggedOut = true
	CheckDeadline(t, "logout --force", 5*time.Second, time.Since(start))
	Await(t, "the writes to fail", func() bool {
		_, err := load.state()
		return err != nil
	})
	_, _ = load.Stop()
	check(t, syscall.Munmap(block))
}

// Kill ends the attachment's process as kill -9 does.
func (a *Attachment) Kill() { a.End(syscall.SIGKILL) }

// KillAfterALoss is Kill for a process that knew of lost writes, and had told no client.
func (a *Attachment) KillAfterALoss() {
	a.rig.t.Helper()
	a.Kill()
	path := strings.TrimSuffix(a.LogFile, ".log") + ".json"
	record, err := os.ReadFile(path)
	check(a.rig.t, err)
	check(a.rig.t, os.WriteFile(path, append([]byte(`{"writes_lost": true,`), record[1:]...), 0o600))
}

// End sends a signal and waits for the process to end. The test sees to what that leaves.
func (a *Attachment) End(s syscall.Signal) {
	a.rig.t.Helper()
	a.Signal(s)
	a.loggedOut = true
	Await(a.rig.t, "the process to end", func() bool {
		threads, _ := procfs.AllThreads(a.PID)
		return len(threads) <= 1 && !slices.Contains(a.rig.processes(), a.PID)
	})
}
