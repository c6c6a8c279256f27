// Package tgttest runs tgtd for a test: plain iSCSI on a loopback port, with a
// control socket of its own, so that several can run at once.
package tgttest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Target is a tgtd whose target number 1 admits any initiator from loopback.
type Target struct {
	Addr string // the portal, as host:port
	Name string

	t     testing.TB
	dir   string
	files []string
	tgtd  *exec.Cmd

	// Env is added to the environment of tgtd, from the next Revive on.
	Env []string
}

// Start serves these files as LUNs 1, 2 and so on, until the test ends. tgt
// keeps LUN 0 for itself.
func Start(t testing.TB, files ...string) *Target {
	t.Helper()
	if _, err := exec.LookPath(program("tgtd")); err != nil {
		t.Skip(`tgtd is not installed; "make test" installs it`)
	}
	dir, err := os.MkdirTemp("", "tgt") // the test's own folder may be too deep for a socket
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	g := &Target{Addr: ReservePort(t), Name: "iqn.2026-12.test:tgt", t: t, dir: dir, files: files}
	t.Cleanup(func() {
		if g.tgtd != nil {
			g.Kill()
		}
		if printed, _ := os.ReadFile(filepath.Join(dir, "log")); t.Failed() {
			t.Logf("tgtd printed:\n%s", printed)
		}
	})
	g.Revive()
	return g
}

// Kill ends tgtd without warning.
func (g *Target) Kill() {
	_ = g.tgtd.Process.Kill() // it ignores SIGTERM
	_ = g.tgtd.Wait()
}

// Revive starts tgtd after Kill, on the same port and as Start set it up.
func (g *Target) Revive() {
	t := g.t
	t.Helper()
	log, err := os.OpenFile(filepath.Join(g.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	defer log.Close()

	tgtd := g.command("tgtd", "--foreground", "--nr_iothreads", "2", "--iscsi", "portal="+g.Addr)
	tgtd.Env = append(tgtd.Env, g.Env...)
	tgtd.Stdout, tgtd.Stderr = log, log
	tgtd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, tgtd.Start())
	g.tgtd = tgtd
	for start := time.Now(); g.command("tgtadm", "--op", "show", "--mode", "system").Run() != nil; {
		if time.Since(start) > 30*time.Second {
			t.Fatal("tgtd did not get ready")
		}
		time.Sleep(5 * time.Millisecond)
	}

	g.Admin("new", "target", "--tid", "1", "--targetname", g.Name)
	for i, file := range g.files {
		g.Admin("new", "logicalunit", "--tid", "1", "--lun", strconv.Itoa(i+1), "--backing-store", file)
	}
	g.Admin("bind", "target", "--tid", "1", "--initiator-address", "127.0.0.1")
}

// Admin runs "tgtadm --op op --mode mode args..." and returns what it printed.
// An operation on the target needs "--tid", "1" among args.
func (g *Target) Admin(op, mode string, args ...string) string {
	g.t.Helper()
	cmd := g.command("tgtadm", append([]string{"--lld", "iscsi", "--op", op, "--mode", mode}, args...)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		g.t.Fatalf("%v: %v: %s", cmd, err, out)
	}
	return string(out)
}

// Set changes a login key of the target, for the sessions to come.
func (g *Target) Set(key, value string) {
	g.t.Helper()
	g.Admin("update", "target", "--tid", "1", "--name", key, "--value", value)
}

// URL returns the iscsi:// URL of a LUN.
func (g *Target) URL(lun int) string {
	return "iscsi://" + g.Addr + "/" + g.Name + "/" + strconv.Itoa(lun)
}

// Disk makes a sparse file of size bytes, which lasts as long as the test.
func Disk(t testing.TB, size int64) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "disk.img")
	check(t, os.WriteFile(file, nil, 0o600))
	check(t, os.Truncate(file, size))
	return file
}

// program finds those that Debian keeps off the path of users other than root.
func program(name string) string {
	if path, err := exec.LookPath("/usr/sbin/" + name); err == nil {
		return path
	}
	return name
}

func (g *Target) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(program(name), args...)
	cmd.Env = append(os.Environ(), "TGT_IPC_SOCKET="+filepath.Join(g.dir, "ipc"))
	return cmd
}

// ReservePort binds a port without listening, so that only a server that asks
// for it by number can get it.
func ReservePort(t testing.TB) string {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := unix.Getsockname(fd)
	check(t, err)
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(addr.(*unix.SockaddrInet4).Port))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
