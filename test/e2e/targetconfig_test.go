package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// configured is a target with a configuration file, whose LUNs are for alice or bob.
type configured struct {
	*testing.T
	rig             *harness.Rig
	process         *harness.Process
	config, secrets string
}

type listedTarget struct {
	Name, Listen string
	TCPListen    string `json:"tcp_listen"`
	LUNs         []struct{ LUN, Size int }
}

func lunEntry(number, mebibytes int, user string) string {
	return fmt.Sprintf("[[lun]]\nnumber = %d\npath = '%[1]d.img'\ncreate = true\nsize = '%dMiB'\nusers = ['%s']\n", number, mebibytes, user)
}

func startConfigured(t *testing.T, luns ...string) *configured {
	r := harness.New(t)
	c := &configured{T: t, rig: r, config: r.Path("target.toml"), secrets: r.SecretFile(aliceLines, "user = bob", "secret = hunter2-of-bob")}
	c.write(luns...)
	c.process = r.Start("target", "--config", c.config)
	c.process.AwaitOutput("iscsi://")
	t.Cleanup(func() {
		c.process.Interrupt()
		if log := c.process.Succeed().Stderr; strings.Contains(log, "level=error") {
			t.Errorf("the target logged:\n%s", log)
		}
	})
	return c
}

func (c *configured) write(luns ...string) {
	head := fmt.Sprintf("version = 1\nlisten = '127.0.0.1:0'\ntcp_listen = '127.0.0.1:0'\nchap_file = %q\n", c.secrets)
	if err := os.WriteFile(c.config, []byte(head+strings.Join(luns, "")), 0o600); err != nil {
		c.Fatal(err)
	}
}

func (c *configured) reload(luns ...string) {
	c.Helper()
	c.write(luns...)
	c.rig.Must("target", "--config", c.config, "--reload")
}

func (c *configured) listed() listedTarget {
	var list []listedTarget
	c.rig.JSON(&list, "targets")
	return list[0]
}

func TestReloadsDisturbNoVerifiedIO(t *testing.T) {
	t.Parallel()
	c := startConfigured(t, lunEntry(0, 1, "alice"), lunEntry(1, 1, "alice"))
	g := c.listed()
	url := func(scheme, portal string, lun int) string {
		return fmt.Sprintf("%s://alice%%hunter2-of-alice@%s/%s/%d", scheme, portal, g.Name, lun)
	}
	attached := []*harness.Attachment{c.rig.LoginSocket(url("iser", g.Listen, 0)), c.rig.LoginSocket(url("iscsi", g.TCPListen, 1))}
	disks := []*harness.Disk{attached[0].Open(), attached[1].Open()}
	load := harness.StartLoad(t, 4, func(worker, round int) error {
		disk, off, data := disks[worker%2], int64(worker)<<16, harness.Random(byte(worker+4*round), 8192)
		if err := disk.TryWrite(off, data); err != nil {
			return err
		}
		got, err := disk.TryRead(off, len(data))
		if err == nil && !bytes.Equal(got, data) {
			err = fmt.Errorf("worker %d read other data in round %d", worker, round)
		}
		return err
	})
	load.AwaitProgress()

	c.write(lunEntry(0, 2, "alice"), lunEntry(1, 1, "alice"), lunEntry(2, 1, "alice"))
	if err := syscall.Kill(c.process.PID(), syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	c.process.AwaitOutput(g.Name + "/2\n")
	harness.Await(t, "the attachment to grow", func() bool { return attached[0].ListedSize() == 2<<20 })
	third, data := c.rig.LoginSocket(url("iser", g.Listen, 2)), harness.Random(9, 4096)
	disk := third.Open()
	disk.Write(0, data)
	load.AwaitProgress()

	// The attachment of a LUN that is away waits for it, and finds its data again.
	c.reload(lunEntry(0, 2, "alice"), lunEntry(1, 1, "alice"))
	load.AwaitProgress()
	read := make(chan error, 1)
	go func() {
		_, err := disk.TryRead(0, len(data))
		read <- err
	}()
	harness.Await(t, "the attachment to miss its LUN", func() bool { return third.Status().State == "recovering" })
	c.reload(lunEntry(0, 2, "alice"), lunEntry(1, 1, "alice"), lunEntry(2, 1, "alice"))
	if err := <-read; err != nil {
		t.Error(err)
	}
	disk.Expect(0, data)

	load.AwaitProgress()
	if _, err := load.Stop(); err != nil || attached[0].Reconnects()+attached[1].Reconnects() > 0 {
		t.Errorf("I/O ended with %v, after %d and %d reconnects", err, attached[0].Reconnects(), attached[1].Reconnects())
	}
}

func TestLibiscsiSeesOnlyItsUsersLUNsThroughReloads(t *testing.T) {
	t.Parallel()
	harness.Need(t, "iscsi-ls")
	harness.Need(t, "qemu-io")
	c := startConfigured(t, lunEntry(0, 1, "alice"), lunEntry(1, 1, "bob"))
	g := c.listed()
	portal := func(user string) string { return fmt.Sprintf("iscsi://%s%%hunter2-of-%[1]s@%s/", user, g.TCPListen) }
	expect := func(user, want string) {
		t.Helper()
		if got := regexp.MustCompile(`Lun:\d+`).FindAllString(harness.Tool(t, "iscsi-ls", "-s", portal(user)), -1); strings.Join(got, " ") != want {
			t.Errorf("%s sees %q, want %s", user, got, want)
		}
	}
	expect("alice", "Lun:0")
	expect("bob", "Lun:1")
	if r := harness.Start(t, exec.Command("iscsi-readcapacity16", portal("bob")+g.Name+"/0")).Wait(); !strings.Contains(r.Stderr, "LOGICAL_UNIT_NOT_SUPPORTED") {
		t.Errorf("bob at alice's LUN: %+v", r)
	}

	// One session lasts through the reload, and so meets its unit attentions.
	cmd := exec.Command("qemu-io", "-f", "raw", portal("bob")+g.Name+"/1")
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	qemu := harness.Start(t, cmd)
	fmt.Fprintln(input, "write -P 7 0 64k")
	qemu.AwaitOutput("wrote 65536")
	c.reload(lunEntry(1, 2, "bob"), lunEntry(8, 1, "bob"))
	fmt.Fprintln(input, "read -P 7 0 64k")
	input.Close()
	if out := qemu.Succeed().Stdout; !strings.Contains(out, "read 65536") || strings.Contains(out, "failed") {
		t.Errorf("qemu-io printed:\n%s", out)
	}

	c.reload(lunEntry(1, 3, "alice"), lunEntry(7, 1, "alice"), lunEntry(8, 1, "bob"))
	expect("alice", "Lun:1 Lun:7")
	expect("bob", "Lun:8")
	if out := harness.Tool(t, "iscsi-readcapacity16", portal("alice")+g.Name+"/1"); !strings.Contains(out, "Total size:3145728") {
		t.Errorf("the grown LUN:\n%s", out)
	}
}
