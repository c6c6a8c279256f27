package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/host/unixsock"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func socketURI(a *harness.Attachment) string { return "nbd+unix:///?socket=" + a.Device }

func openFiles(t *testing.T, pid int) int {
	n, err := harness.Proc(t, pid).FileDescriptorsLen()
	must(t, err)
	return n
}

func TestQemuAndFioKeepTheirConnectionsThroughRestarts(t *testing.T) {
	t.Parallel()
	harness.Need(t, "qemu-io")
	r := harness.New(t)
	a := r.LoginSocket(r.StartTarget(harness.DefaultFormat, 8<<20).URL)
	idle := openFiles(t, a.PID)
	socket, err := os.Stat(a.Device)
	must(t, err)

	fio := a.StartFio("--name=verify", "--rw=randwrite", "--bsrange=512-256k", "--size=4m", "--verify=crc32c", "--verify_backlog=16",
		"--verify_fatal=1", "--time_based", "--runtime=1h", "--rate=2m")
	cmd := exec.Command("qemu-io", "-f", "raw", socketURI(a))
	commands, err := cmd.StdinPipe()
	must(t, err)
	qemu := harness.Start(t, cmd)
	for round := 1; round <= 4; round++ {
		verified := a.Stats().PIBlocksVerified
		fio.Await("fio to verify blocks", func() bool { return a.Stats().PIBlocksVerified > verified+64 })
		restart := r.Start("restart", a.Device)
		fmt.Fprintf(commands, "aio_write -P %d 4M 2M\naio_write -P %[1]d 6M 1M\naio_flush\nread -P %[1]d 4M 3M\n", round)
		restart.Succeed()
	}
	fmt.Fprintln(commands, "read -P 4 4M 3M")
	must(t, commands.Close())
	if out := qemu.Succeed(); strings.Contains(out.Stdout+out.Stderr, "fail") || strings.Count(out.Stdout, "read 3145728/") != 5 {
		t.Errorf("qemu-io printed:\n%s%s", out.Stdout, out.Stderr)
	}
	fio.Await("fio to verify blocks", func() bool { return a.Stats().PIBlocksVerified > 3*(3<<20)/512 })
	fio.Interrupt()
	if out := fio.Wait(); !strings.Contains(out.Stdout, "err= 0") {
		t.Errorf("fio printed:\n%s%s", out.Stdout, out.Stderr)
	}

	if now, err := os.Stat(a.Device); err != nil || !os.SameFile(now, socket) || !now.ModTime().Equal(socket.ModTime()) {
		t.Errorf("the socket was made anew: %v", err)
	}
	harness.Await(t, "the descriptors of the hand-overs to be closed", func() bool { return openFiles(t, a.PID) <= idle })
}

func TestEachClientHearsOfLostWritesAfterARestart(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginSocket(target.URL)
	writer, other, told := a.Client(), a.Client(), a.Client()
	r.Must("restart", a.Device)
	must(t, other.Flush())

	_, err := writer.WriteAt(harness.Random(1, 512), 0)
	must(t, err)
	r.PowerCycle(target)
	_, err = writer.ReadAt(make([]byte, 512), 0)
	must(t, err)
	hears := func(who string, c *nbdclient.Client) {
		t.Helper()
		if err := c.Flush(); !errors.Is(err, syscall.EIO) {
			t.Errorf("the flush of %s: %v", who, err)
		}
		must(t, c.Flush())
	}
	hears("the writer", writer)
	hears("a client", told)
	// Only one is left to tell, which has never written.
	r.Must("restart", a.Device)
	r.Must("restart", a.Device)
	must(t, errors.Join(writer.Flush(), told.Flush()))
	hears("the last client", other)
	hears("the next to connect", a.Client())
	a.Logout()
}

func TestLossOfAWriterThatHasLeftOutlivesARestart(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartLastingTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginSocket(target.URL)
	writer, other := a.Open(), a.Client()
	writer.Write(0, harness.Random(1, 512))
	r.PowerCycle(target)
	if err := other.Flush(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("the first flush: %v", err)
	}
	writer.Close()
	r.Must("restart", a.Device)
	must(t, other.Flush())
	if err := a.Client().Flush(); !errors.Is(err, syscall.EIO) {
		t.Errorf("the flush of the writer, once it is back: %v", err)
	}
	a.Logout()
}

// A stuckRestart is one whose new program cannot log in until mend is called.
type stuckRestart struct {
	*harness.Attachment
	command *harness.Process
	write   chan error // the result of a client's, which waits
	mend    func()
}

func newStuckRestart(t *testing.T, r *harness.Rig, args ...string) stuckRestart {
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	network := relay.Start(t, target.Portal())
	s := stuckRestart{Attachment: r.LoginSocket(target.Via(network.Addr()), args...), write: make(chan error, 1)}
	c := s.Client()
	network.SetTarget(tgttest.ReservePort(t)) // for new connections
	s.command, s.mend = r.Start("restart", s.Device), func() { network.SetTarget(target.Portal()) }
	s.AwaitLog("clients", "wait")
	go func() {
		_, err := c.WriteAt(harness.Random(1, 512), 0)
		s.write <- err
	}()
	return s
}

func TestClientsWaitForARestartThatCannotLogInYet(t *testing.T) {
	t.Parallel()
	s := newStuckRestart(t, harness.New(t))
	late, err := net.Dial("unix", s.Device)
	must(t, err)
	defer late.Close()
	s.mend()
	s.command.Succeed()
	must(t, <-s.write)
	s.Open().Expect(0, harness.Random(1, 512))
	if greeting, err := io.ReadAll(io.LimitReader(late, 8)); string(greeting) != "NBDMAGIC" {
		t.Errorf("a client that connected meanwhile got %q, %v", greeting, err)
	}
}

func TestClientsOfARestartThatFailsAreDisconnected(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	s := newStuckRestart(t, r, "--recovery-timeout", "1s")
	if out := s.command.Wait(); out.Code != 20 || <-s.write == nil || s.Status().State != "dead" {
		t.Errorf("the restart ended with %+v, and left %+v", out, s.Status())
	}
	s.Logout()
}

func TestLogoutEndsARestartThatCannotLogIn(t *testing.T) {
	t.Parallel()
	s := newStuckRestart(t, harness.New(t))
	if s.Logout(); <-s.write == nil || s.command.Wait().Code == 0 {
		t.Error("the write or the restart has succeeded")
	}
}

// An older release would neither serve nor close the sockets, and could not make its own.
func TestRestartByAnOlderReleaseDisconnectsTheClients(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	a := r.LoginSocket(r.StartTarget(harness.DefaultFormat, 1<<20).URL)
	c := a.Client()
	program, err := harness.Proc(t, a.PID).Executable()
	must(t, err)
	control, err := unixsock.Dial(t.Context(), strings.TrimSuffix(a.LogFile, ".log")+".sock")
	must(t, err)
	defer control.Close()
	must(t, json.NewEncoder(control).Encode(map[string]string{"op": "restart", "program": program}))
	if a.AwaitLog("taken_over=true"); c.Flush() == nil {
		t.Error("the client is still connected")
	}
	must(t, a.Client().Flush())
}
