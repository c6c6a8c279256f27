//go:build guest && cgo

package rdmacore

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
)

func run(t *testing.T, command string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), verbstest.Patience)
	defer cancel()
	words := strings.Fields(command)
	cmd := exec.Command(words[0], words[1:]...)
	type result struct {
		out []byte
		err error
	}
	done := make(chan result, 1)
	go func() {
		out, err := cmd.CombinedOutput()
		done <- result{out, err}
	}()
	select {
	case r := <-done:
		if r.err != nil {
			t.Fatalf("%s: %v\n%s", command, r.err, r.out)
		}
		return string(r.out)
	case <-ctx.Done(): // a removal that waits for us cannot be killed
		t.Fatalf("%s hangs", command)
		return ""
	}
}

// librdmacm keeps a context for each device that it has ever used.
var contexts = regexp.MustCompile(`ctx \d+`)

// leavesNothing checks, when the test ends, that the kernel holds no more for us than now.
func leavesNothing(t *testing.T) {
	held := func() string {
		self, err := procfs.Self()
		must(t, err)
		status, err := self.NewStatus()
		must(t, err)
		return fmt.Sprintf("%s%d bytes pinned, %d in the ledger", contexts.ReplaceAllString(run(t, "rdma resource"), ""), status.VmPin, ledger.total)
	}
	before := held()
	t.Cleanup(func() {
		if after := held(); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})
}

func TestGuestLostPeerLeavesNothing(t *testing.T) {
	leavesNothing(t)
	for _, tc := range []struct {
		name, addr string
		mode       lun.PIMode
	}{{"rxe-pi", rxe(), lun.PIRequire}, {"rxe", rxe(), lun.PIOff}, {"siw-pi", siw(), lun.PIRequire}, {"siw", siw(), lun.PIOff}} {
		t.Run(tc.name, func(t *testing.T) {
			tgt := startTarget(t, Provider{}, tc.addr)
			disk := mustOpenDisk(t, Provider{}, tgt, tc.mode)
			must(t, load(disk, briefly))
			breakUnderLoad(t, disk, func() { tgt.Close() })
		})
	}
}

const (
	ownIPv4 = "203.0.113.1"
	ownIPv6 = "2001:db8::1"
)

// addLink makes a network interface that has no RDMA device yet.
func addLink(t *testing.T) {
	run(t, "ip link add ownnet up type dummy")
	t.Cleanup(func() { run(t, "ip link del ownnet") })
	run(t, "ip address add "+ownIPv4+"/24 dev ownnet")
	run(t, "ip address add "+ownIPv6+"/64 dev ownnet nodad")
}

func TestGuestDeviceRemovalUnderLoad(t *testing.T) {
	leavesNothing(t)
	addLink(t)
	if Serves(t.Context(), ownIPv4+":3260") || Serves(t.Context(), "127.0.0.1:3260") || !Serves(t.Context(), rxe()) {
		t.Error("Serves does not follow the devices")
	}
	_, err := Provider{}.Resolve(t.Context(), ownIPv4+":3260")
	wantError(t, err, verbs.ErrNoDevice, ownIPv4, "rdma link")

	for driver, addr := range map[string]string{"rxe": ownIPv4 + ":0", "siw": "[" + ownIPv6 + "]:0"} {
		t.Run(driver, func(t *testing.T) {
			run(t, "rdma link add own0 type "+driver+" netdev ownnet")
			disk := mustOpenDisk(t, Provider{}, startTarget(t, Provider{}, addr), lun.PIRequire)
			breakUnderLoad(t, disk, func() { run(t, "rdma link del own0") })
		})
	}
}

// unprivileged is set in the process that runs without CAP_IPC_LOCK.
const unprivileged = "ISERCTL_TEST_UNPRIVILEGED"

func TestGuestLockedMemoryLimit(t *testing.T) {
	if os.Getenv(unprivileged) == "" {
		dir, err := os.MkdirTemp("", "unprivileged")
		must(t, err)
		defer os.RemoveAll(dir)
		must(t, os.Chmod(dir, 0o777))
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), unprivileged+"=1", "TMPDIR="+dir)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	setLimit := func(bytes uint64) { must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: bytes})) }

	// Both ends of both connections share the one limit.
	setLimit(8 << 20)
	for _, addr := range []string{rxe(), siw()} {
		t.Run("default", func(t *testing.T) {
			tgt := startTarget(t, Provider{}, addr)
			for _, mode := range []lun.PIMode{lun.PIRequire, lun.PIOff} {
				disk := mustOpenDisk(t, Provider{}, tgt, mode)
				if depth := disk.Info().Depth; depth < 4 || depth > 32 {
					t.Errorf("the depth is %d", depth)
				}
				must(t, load(disk, briefly))
			}
		})
	}
	setLimit(64 << 10)
	_, err := openDisk(t, Provider{}, startTarget(t, Provider{}, rxe()), lun.PIRequire)
	wantError(t, err, nil, "bytes of locked memory", "limit is 65536", "ulimit -l")
}
