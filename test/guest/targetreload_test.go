//go:build guest

package guest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// serveConfig starts a target with these tables of LUNs, and returns what reloads it with others.
func serveConfig(t *testing.T, r *harness.Rig, luns ...string) (target *harness.Target, reload func(luns ...string)) {
	t.Helper()
	config := r.Path("target.toml")
	write := func(luns []string) {
		check(t, os.WriteFile(config, []byte("version = 1\nstate_dir = 'luns'\n"+strings.Join(luns, "")), 0o600))
	}
	write(luns)
	target = &harness.Target{Process: r.Start("target", "--config", config, "--listen", "127.0.0.1:0", "--tcp-listen", "127.0.0.1:0")}
	target.Await("the target's URL", func() bool { return target.TCPURL() != "iscsi://" })
	t.Cleanup(target.Stop)
	return target, func(luns ...string) {
		t.Helper()
		write(luns)
		r.Must("target", "--config", config, "--reload")
	}
}

func lunTable(number int, path string, keys ...string) string {
	return fmt.Sprintf("[[lun]]\nnumber = %d\npath = %q\n%s\n", number, path, strings.Join(keys, "\n"))
}

// kernelDisk waits until the kernel's only session has a LUN of that size.
func kernelDisk(t *testing.T, lun, size int) *harness.Disk {
	t.Helper()
	var found []string
	harness.Await(t, fmt.Sprintf("LUN %d to have %d bytes", lun, size), func() bool {
		found, _ = filepath.Glob(fmt.Sprintf("/sys/class/iscsi_session/*/device/target*/*:%d/block/*", lun))
		if len(found) != 1 {
			return false
		}
		sectors, _ := os.ReadFile(found[0] + "/size")
		f, err := os.Open("/dev/" + filepath.Base(found[0]))
		return err == nil && f.Close() == nil && string(sectors) == fmt.Sprintln(size/512)
	})
	return harness.OpenDevice(t, "/dev/"+filepath.Base(found[0]))
}

func TestGuestOpenISCSIFollowsReloadsThatAddGrowAndRemoveLUNs(t *testing.T) {
	const size = 1 << 20
	r := harness.New(t)
	data, old := harness.Random(1, 4096), harness.Random(2, size)
	file, otherFile := rawImage(t, r.Path("disk"), old), rawImage(t, r.Path("other"), old)
	device := attachLoop(t, file)
	// There is no LUN 0, as for most users of a shared target.
	target, reload := serveConfig(t, r, lunTable(1, "a.img", "create = true", "size = '1MiB'"))
	url := strings.Split(target.TCPURL(), "/")
	peer.StartKernel(t)
	node := peer.NewKernelNode(t, "default", url[2], url[3])
	first := harness.OpenDevice(t, node.LoginLUN(t, 1))
	first.Write(0, data)

	grown := lunTable(1, "a.img", "size = '2MiB'")
	reload(grown, lunTable(2, device.path, "protect = true"))
	first.Write(4096, data) // which meets both unit attentions
	node.Admin("--rescan")
	kernelDisk(t, 1, 2*size).Write(size, data)
	second := kernelDisk(t, 2, size)
	second.Expect(0, old)
	second.Write(0, data)
	target.AwaitLog("protecting: done")

	reload(grown)
	second.ExpectError(syscall.EIO, 0, 4096)
	first.Expect(4096, data)
	if !bytes.HasPrefix(readFile(t, file), data) {
		t.Error("the removed LUN was not synced")
	}
	released, err := os.OpenFile(device.path, os.O_RDONLY|os.O_EXCL, 0)
	check(t, err)
	check(t, released.Close())

	reload(grown, lunTable(2, otherFile))
	node.Admin("--rescan")
	if second.TryWrite(0, data) == nil || !bytes.Equal(readFile(t, otherFile), old) {
		t.Error("a write for the removed disk has reached the one that took its number")
	}
	second.Close()
	harness.Tool(t, "sh", "-c", "echo 1 | tee /sys/class/iscsi_session/*/device/target*/*:2/delete")
	node.Admin("--rescan")
	kernelDisk(t, 2, size).Expect(0, old)
	first.Expect(size, data)
	if log := target.Log(); strings.Count(log, "logged in") != 1 {
		t.Errorf("the kernel had to log in again:\n%s", log)
	}
}

func TestGuestTargetAnswersOnlyItsOwnUser(t *testing.T) {
	r := harness.New(t)
	serveConfig(t, r, lunTable(0, "a.img", "create = true", "size = '1MiB'"))
	socket := regexp.MustCompile(`@(iserctl-target/0/\S+)`).FindStringSubmatch(string(readFile(t, "/proc/net/unix")))
	if socket == nil {
		t.Fatal("the target has no control socket")
	}
	const nobody = 65534
	const ask = `use Socket; $SIG{PIPE} = "IGNORE"; socket(S, AF_UNIX, SOCK_STREAM, 0);
		connect(S, pack("S", AF_UNIX) . "\0$ARGV[0]") or die $!; syswrite(S, q({"verb":"status"})); print <S>`
	for uid, answered := range map[int]bool{0: true, nobody: false} {
		if out := harness.Tool(t, "setpriv", fmt.Sprint("--reuid=", uid), "perl", "-e", ask, socket[1]); strings.Contains(out, "a.img") != answered {
			t.Errorf("user %d got %q", uid, out)
		}
	}
}
