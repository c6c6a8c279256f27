//go:build guest

package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func fixIs(t *testing.T, fix, want string) {
	t.Helper()
	if !strings.HasSuffix(fix, want) {
		t.Fatalf("the fix is %q, want %q", fix, want)
	}
}

func TestGuestDoctorLeavesTheDriverUnloadedAndItsFixLoadsIt(t *testing.T) {
	r := harness.New(t)
	harness.Await(t, "the driver to be unused", func() bool { return exec.Command("modprobe", "-r", "nbd").Run() == nil })
	t.Cleanup(func() { harness.Tool(t, "modprobe", "nbd") })
	fix := r.Doctor(0).Expect("nbd", "warning", "not loaded yet")
	if _, err := os.Stat("/sys/module/nbd"); err == nil {
		t.Fatal("doctor loaded the driver")
	}
	harness.Tool(t, "sh", "-c", fix)
	d := r.Doctor(0)
	d.Expect("nbd", "ok", "loaded")
	d.Expect("permissions", "ok", "may attach")
	d.Expect("rdma-ports", "ok", "rxe0/1 (rxenet) is active")
	d.Expect("rdma-ports", "ok", "siw0/1 (siwnet) is active")
}

func TestGuestDoctorOnLIOAndTGT(t *testing.T) {
	r := harness.New(t)
	lio := peer.StartLIO(t, peer.FileStore(t, emptyImage(t, r, 1<<20), "pi_prot_type=1"))
	lio.Make("np/127.0.0.1:3299")
	portal, lun := lio.AddPortal(peer.RXE(t)), "/"+lio.Name+"/0"
	d := r.Doctor(0, "iser://"+portal+lun)
	d.Expect("route", "ok", "on rxenet, with the rdma-core provider on rxe0/1")
	d.Expect("pi", "warning", "LIO needs an adapter")
	d.Expect("read", "ok", "arrived")
	r.Doctor(0, "iscsi://127.0.0.1:3299"+lun).Expect("pi", "warning", "LIO has none over TCP")

	closed := peer.StartLIO(t, peer.FileStore(t, emptyImage(t, r, 1<<20)))
	closed.Make("np/127.0.0.1:3298")
	closed.Set("attrib/generate_node_acls", "0")
	fixIs(t, r.Doctor(24, "iscsi://127.0.0.1:3298/"+closed.Name+"/0", "--initiator-name", peer.Initiator).Expect("login", "failed", "admits"),
		"targetcli /iscsi/"+closed.Name+"/tpg1/acls create "+peer.Initiator)

	tgt := peer.StartTGT(t, emptyImage(t, r, 1<<20))
	d = r.Doctor(0, "iser://"+peer.SIW(t)+"/"+tgt.Name+"/1", "--initiator-name", peer.Initiator)
	d.Expect("route", "ok", "siw0/1")
	d.Expect("pi", "warning", "tgt has no PI")
	d.Expect("read", "ok", "arrived")
}

func TestGuestDoctorFindsWhatKeepsRDMAFromWorking(t *testing.T) {
	const lun = "/iqn.2026-12.test:any/0"
	t.Run("no-library", func(t *testing.T) {
		r, dir := harness.New(t), t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "librdmacm.so.1"), nil, 0o600))
		r.Env = []string{"LD_LIBRARY_PATH=" + dir}
		d := r.Doctor(4, "iser://"+peer.RXE(t)+":1"+lun)
		d.Expect("rdma-libraries", "warning", "librdmacm.so.1")
		d.Expect("route", "warning", "rxe0/1 cannot be opened, so the iwarp provider is used")
		fixIs(t, d.Expect("connect", "failed", "refused"), "install librdmacm1 ibverbs-providers")
	})
	t.Run("no-device-and-port-down", func(t *testing.T) {
		r, link := harness.New(t), peer.AddLink(t, "rxe")
		url := "iser://" + link.Addr + ":1" + lun
		link.RemoveDevice()
		fix := r.Doctor(4, url, "--provider", "rdma-core").Expect("connect", "failed", "no RDMA device has the route")
		harness.Tool(t, "sh", "-c", fix)
		defer harness.Tool(t, "rdma", "link", "del", "rxe_sparenet")
		link.Down()
		d := r.Doctor(4, url, "--provider", "rdma-core")
		d.Expect("rdma-ports", "warning", "rxe_sparenet/1 (sparenet) is down")
		fixIs(t, d.Expect("connect", "failed", "is down"), "ip link set dev sparenet up")
	})
	t.Run("locked-memory", func(t *testing.T) {
		cmd := exec.Command("prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock",
			os.Getenv("ISERCTL_TEST_BINARY"), "doctor", "--json", "iser://"+peer.RXE(t)+":1"+lun)
		cmd.Env = append(os.Environ(), "ISERCTL_RUNTIME_DIR="+t.TempDir(), "ISERCTL_CONFIG_DIR="+t.TempDir(), "GORACE=atexit_sleep_ms=0")
		d := harness.ParseDiagnosis(t, harness.Start(t, cmd).Wait(), 5)
		d.Expect("locked-memory", "warning", "64KiB")
		fixIs(t, d.Expect("connect", "failed", "locked memory"), "prlimit --memlock=unlimited --pid $$")
	})
	// The guest has no network card, so nothing is sent for these.
	t.Run("no-route", func(t *testing.T) {
		fixIs(t, harness.New(t).Doctor(4, "iser://203.0.113.77").Expect("route", "failed", "unreachable"), "ip route add 203.0.113.77 via GATEWAY")
	})
	t.Run("no-name", func(t *testing.T) {
		fixIs(t, harness.New(t).Doctor(4, "iscsi://array.invalid").Expect("address", "failed", "array.invalid"), "getent ahosts array.invalid")
	})
}
