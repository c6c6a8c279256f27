// Package vm tests "login --vhost-scsi" and "--vhost-blk" with real QEMU, Linux and libblkio.
// The target and the attachment run on the host, and the lab's guest has the disk.
package vm

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A guest runs shell commands for the test. In them, ${disk[0]} and so on name its SCSI disks, as in "sda".
type guest struct {
	process *harness.Process
	serial  net.Conn
	answers *bufio.Reader
	load    string // the file of underLoad and fio's options for it, if not the first disk
}

// These follow a socket's path in a line of LAB_VHOST.
const (
	scsiDisk      = ",vhost-user-scsi-pci"
	protectedDisk = scsiDisk + ",t10_pi=on"
	blkDisk       = ",vhost-user-blk-pci"
)

// boot starts a guest with that kernel. Each disk is a line of LAB_VHOST.
// It must power off cleanly when the test ends.
func boot(t *testing.T, kernel string, disks ...string) *guest {
	t.Helper()
	harness.Need(t, "qemu-system-x86_64")
	path := harness.New(t).Path("serial")
	listener, err := net.Listen("unix", path)
	must(t, err)
	defer listener.Close()
	cmd := exec.Command("../lab/boot", "shell")
	cmd.Env = append(os.Environ(), "LAB_KERNEL="+kernel, "LAB_MEMORY=1024", "LAB_TIMEOUT=1500", "LAB_SERIAL="+path, "LAB_VHOST="+strings.Join(disks, "\n"))
	g := &guest{process: harness.Start(t, cmd)}

	// A guest that falls over while it boots gets another try, on a new connection.
	for ready := false; !ready; {
		g.process.Await("QEMU to connect", func() bool {
			must(t, listener.(*net.UnixListener).SetDeadline(time.Now().Add(time.Second)))
			g.serial, err = listener.Accept()
			return err == nil
		})
		g.answers = bufio.NewReader(g.serial)
		_, _, err = g.answer()
		if ready = err == nil; !ready {
			g.serial.Close()
		}
	}
	t.Cleanup(func() {
		defer g.serial.Close()
		if t.Failed() {
			_, log, _ := g.try("dmesg | tail -n 60")
			t.Logf("the guest's kernel has logged:\n%s", log)
			return
		}
		_, err := g.serial.Write([]byte{0})
		must(t, err)
		g.process.Succeed()
	})
	g.run(t, "find_disks %d", strings.Count(strings.Join(disks, ""), scsiDisk))
	return g
}

func (g *guest) answer() (status int, output string, err error) {
	if err := g.serial.SetDeadline(time.Now().Add(2 * harness.Patience)); err != nil {
		return 0, "", err
	}
	text, err := g.answers.ReadString(0)
	if err != nil {
		return 0, "", err
	}
	first, output, _ := strings.Cut(strings.TrimSuffix(text, "\x00"), "\n")
	status, err = strconv.Atoi(first)
	return status, strings.TrimSpace(output), err
}

func (g *guest) try(command string) (status int, output string, err error) {
	if _, err := fmt.Fprint(g.serial, command, "\x00"); err != nil {
		return 0, "", err
	}
	return g.answer()
}

// run returns the output of a command that must succeed.
func (g *guest) run(t *testing.T, format string, args ...any) string {
	t.Helper()
	command := fmt.Sprintf(format, args...)
	status, output, err := g.try(command)
	if err != nil || status != 0 {
		t.Fatalf("in the guest, %s: status %d, %v:\n%s", command, status, err, output)
	}
	return output
}

// expect compares the words that a command prints.
func (g *guest) expect(t *testing.T, want, format string, args ...any) {
	t.Helper()
	if got := strings.Join(strings.Fields(g.run(t, format, args...)), " "); got != want {
		t.Errorf("in the guest, %s prints %q, want %q", fmt.Sprintf(format, args...), got, want)
	}
}

// refused runs a command that must fail with these words.
func (g *guest) refused(t *testing.T, words, command string) {
	t.Helper()
	if status, output, err := g.try(command); err != nil || status == 0 || !strings.Contains(output, words) {
		t.Errorf("in the guest, %s: status %d, %v; want %q in:\n%s", command, status, err, words, output)
	}
}

// counters are those of "iserctl stats".
type counters struct {
	Reads, Writes int
	InFlight      int `json:"in_flight"`
}

func count(r *harness.Rig, a *harness.Attachment) (c counters) {
	r.JSON(&c, "stats", a.Device)
	return c
}

// piFrom returns that field of "iserctl list".
func piFrom(r *harness.Rig) string {
	var list [1]struct {
		PIFrom string `json:"pi_from"`
	}
	r.JSON(&list, "list")
	return list[0].PIFrom
}

// underLoad has fio write and verify g.load from both CPUs while each fault
// happens in turn. It must make progress after each, and meet no error.
func (g *guest) underLoad(t *testing.T, r *harness.Rig, a *harness.Attachment, faults ...func()) {
	t.Helper()
	progress := func() {
		t.Helper()
		before := count(r, a).Writes
		harness.Await(t, "fio's writes", func() bool {
			if count(r, a).Writes > before+200 {
				return true
			}
			g.run(t, "load_runs")
			return false
		})
	}
	g.run(t, "start_load %s", cmp.Or(g.load, "${disk[0]} --bssplit=512/20:4k/60:32k/20"))
	progress()
	for _, fault := range faults {
		fault()
		progress()
	}
	g.run(t, "stop_load")
}
