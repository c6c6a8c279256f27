//go:build guest

package guest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// says checks that a login failed, with a message that has the cause and the fix.
func says(t *testing.T, r harness.Result, code exit.Code, words ...string) {
	t.Helper()
	for _, w := range words {
		if r.Code != int(code) || !strings.Contains(r.Stderr, w) {
			t.Errorf("iserctl exited %d, want %d and %q: %s", r.Code, code, w, r.Stderr)
		}
	}
}

func TestGuestRDMASetupErrorsNameTheCauseAndTheFix(t *testing.T) {
	login := func(r *harness.Rig, portal string, args ...string) harness.Result {
		return r.Run(append([]string{"login", "iser://" + portal + "/iqn.2026-12.test:any/0", "--nbd-socket", r.Path("nbd.sock")}, args...)...)
	}
	t.Run("no-library", func(t *testing.T) {
		r, dir := harness.New(t), t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "librdmacm.so.1"), nil, 0o600))
		r.Env = []string{"LD_LIBRARY_PATH=" + dir}
		says(t, login(r, peer.RXE(t), "--provider", "rdma-core"), exit.Transport, "cannot load rdma-core", "librdmacm1")
	})
	t.Run("port-down-and-no-device", func(t *testing.T) {
		r, link := harness.New(t), peer.AddLink(t, "rxe")
		link.Down()
		says(t, login(r, link.Addr, "--provider", "rdma-core"), exit.Transport, "port "+link.Device+"/1 is down", "cable")
		link.RemoveDevice()
		says(t, login(r, link.Addr, "--provider", "rdma-core"), exit.Transport, "no RDMA device has the route", "rdma link")
	})
	t.Run("rejected", func(t *testing.T) {
		for _, host := range []string{peer.RXE(t), peer.SIW(t)} {
			l, err := rdmacore.Provider{}.Listen(host + ":0")
			check(t, err)
			go func() {
				if request, err := l.Accept(); err == nil {
					request.Reject()
				}
			}()
			says(t, login(harness.New(t), l.Addr().String()), exit.Transport, "the peer rejected the RDMA connection", "the target's log")
			check(t, l.Close())
		}
	})
}

func TestGuestUserWithTheDefaultLimitGetsALowerDepth(t *testing.T) {
	const nobody = 65534
	url := serveOurs(harness.New(t), "rdma-core", peer.RXE(t)).url
	// Only root may enter the folders of the rig and of the binary.
	home, err := os.MkdirTemp("", "nobody-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(home)) })
	check(t, os.Chown(home, nobody, nobody))
	binary, socket := filepath.Join(home, "iserctl"), filepath.Join(home, "nbd.sock")
	check(t, os.WriteFile(binary, readFile(t, os.Getenv("ISERCTL_TEST_BINARY")), 0o755))
	start := func(limit int, args ...string) *harness.Process {
		cmd := exec.Command("prlimit", append([]string{fmt.Sprint("--memlock=", limit),
			"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", binary}, args...)...)
		cmd.Dir, cmd.Env = home, append(os.Environ(), "HOME="+home, "ISERCTL_RUNTIME_DIR="+filepath.Join(home, "run"))
		return harness.Start(t, cmd)
	}

	refusal := start(64<<10, "login", url, "--nbd-socket", socket).Wait()
	says(t, refusal, exit.Login, "bytes of locked memory", "limit is 65536", "ulimit -l")
	_, advice, _ := strings.Cut(refusal.Stderr, "at least ")
	var enough int
	_, err = fmt.Sscanf(advice, "%d KiB", &enough)
	check(t, err)
	start(enough<<10, "inspect", url).Succeed()

	note := start(8<<20, "login", url, "--nbd-socket", socket).Succeed().Stderr
	defer func() { start(8<<20, "logout", socket).Succeed() }()
	if !strings.Contains(note, "the locked-memory limit of 8MiB allows only") || !strings.Contains(note, "ulimit -l") {
		t.Errorf("login did not tell of the lower depth: %s", note)
	}
	disk, err := nbdclient.Dial(socket)
	check(t, err)
	defer disk.Close()
	data, got := harness.Random(1, 4<<20), make([]byte, 4<<20) // more commands than the depth
	_, err = disk.WriteAt(data, 0)
	check(t, err)
	_, err = disk.ReadAt(got, 0)
	check(t, err)
	if !bytes.Equal(got, data) {
		t.Error("the disk returned other data than it was given")
	}
}
