package harness

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It tells a hang from progress on a busy, emulated CPU; it is no measure of speed.
const Patience = 3 * time.Minute

// Await polls until done reports true, for things that another process brings about.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(Patience, done) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// A Process is a child of the test.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// output can be read while the process writes to it.
type output struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.b.String()
}

// A Result is what a process left.
type Result struct {
	Code           int // -1 after a signal
	Stdout, Stderr string
}

// Start starts cmd. If it still runs when the test ends, it is killed.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		// This also waits for the output to be closed, so a daemon that keeps it open shows as a hang.
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.running() {
			p.Kill()
			if t.Failed() {
				t.Logf("%s printed:\n%s%s", cmd, &p.stdout, &p.stderr)
			}
		}
	})
	return p
}

// Tool runs a program that must succeed, and returns its standard output.
func Tool(t testing.TB, name string, args ...string) string {
	t.Helper()
	return Start(t, exec.Command(name, args...)).Succeed().Stdout
}

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Await polls until done reports true, and fails at once if the process ends first.
func (p *Process) Await(what string, done func() bool) {
	p.t.Helper()
	Await(p.t, what, func() bool {
		p.t.Helper()
		if !p.running() {
			p.t.Fatalf("while waiting for %s, %s ended with %v:\n%s%s", what, p.cmd, p.cmd.ProcessState, &p.stdout, &p.stderr)
		}
		return done()
	})
}

// Wait waits for the process to end. One that hangs gets SIGQUIT, on which a Go program prints its stacks.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.signal(syscall.SIGQUIT)
		poll(5*time.Second, func() bool { return !p.running() })
		p.t.Fatalf("%s did not end within %v:\n%s%s", p.cmd, Patience, &p.stdout, &p.stderr)
	}
	return Result{p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// Succeed is Wait for a process that must exit 0.
func (p *Process) Succeed() Result {
	p.t.Helper()
	r := p.Wait()
	if r.Code != 0 {
		p.t.Fatalf("%s: %v\n%s", p.cmd, p.cmd.ProcessState, strings.TrimSpace(r.Stdout+"\n"+r.Stderr))
	}
	return r
}

// Kill ends the process and its group without warning.
func (p *Process) Kill() {
	p.t.Helper()
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	p.Wait()
}

func (p *Process) signal(s syscall.Signal) {
	if err := p.cmd.Process.Signal(s); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
}
