//go:build guest

package guest

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// held describes what the kernel holds for RDMA: its objects, and the pinned pages of all processes.
func held(t *testing.T) string {
	t.Helper()
	text := harness.Tool(t, "rdma", "resource")
	for _, p := range harness.AllProcs(t) {
		if status, _ := p.NewStatus(); status.VmPin > 0 { // the process may have ended
			text += fmt.Sprintf("process %d has %d bytes pinned\n", p.PID, status.VmPin)
		}
	}
	return text
}

// awaitHeld waits, because the far end of a connection lets go in its own time.
func awaitHeld(t *testing.T, want string) {
	t.Helper()
	got := held(t)
	for deadline := time.Now().Add(harness.Patience / 6); got != want && time.Now().Before(deadline); {
		got = held(t)
	}
	if got != want {
		t.Errorf("the kernel holds:\n%swant:\n%s", got, want)
	}
}

// The logins share one process, where a leak adds up; the end of a process would hide it.
func TestGuestHundredLoginsLeaveNothing(t *testing.T) {
	r := harness.New(t)
	var all []connect.Options
	for _, host := range []string{peer.RXE(t), peer.SIW(t)} {
		url, err := connect.ParseURL(serveOurs(r, "rdma-core", host).url)
		check(t, err)
		// Small transfers mean little memory to pin. Choosing the provider opens the device, which librdmacm never closes.
		o := connect.Options{URL: url, InitiatorName: peer.Initiator, Provider: connect.ProviderAuto, PI: connect.PIRequire, MaxTransfer: 4096}
		if _, err := o.Resolve(t.Context(), connect.Secrets{}); err != nil || o.Provider != connect.ProviderRDMACore {
			t.Fatalf("auto chose %s; %v", o.Provider, err)
		}
		all = append(all, o)
	}
	before := held(t)

	var logins errgroup.Group
	for _, o := range all {
		logins.Go(func() error {
			for i := range 100 / len(all) {
				disk, err := connect.Open(t.Context(), o, connect.Hooks{})
				if err == nil {
					err = disk.Close(t.Context())
				}
				if err != nil {
					return fmt.Errorf("login %d to %v: %w", i+1, o.URL, err)
				}
			}
			return nil
		})
	}
	check(t, logins.Wait())
	for _, o := range all {
		socket := r.Path("nbd.sock")
		r.Must("login", o.URL.String(), "--nbd-socket", socket)
		r.Must("logout", socket)
	}
	awaitHeld(t, before)
}

func TestGuestFaultUnderLoadLeavesNothing(t *testing.T) {
	for _, driver := range []string{"rxe", "siw"} {
		t.Run(driver+"-target-killed", func(t *testing.T) {
			link := peer.AddLink(t, driver)
			before := held(t)
			a, lun := attachOver(t, link)
			failUnderLoad(t, a, lun.ours.Kill)
			// The process lives on, and with it the context that librdmacm keeps.
			awaitHeld(t, regexp.MustCompile(`(`+link.Device+`:.* ctx) 0`).ReplaceAllString(before, "$1 1"))
			a.Logout("--force")
			awaitHeld(t, before)
		})
		t.Run(driver+"-device-removed", func(t *testing.T) {
			before := held(t)
			link := peer.AddLink(t, driver)
			a, lun := attachOver(t, link)
			failUnderLoad(t, a, link.RemoveDevice)
			awaitHeld(t, before)
			a.Logout("--force")
			lun.ours.Stop()
			if log := lun.ours.Wait().Stderr; !strings.Contains(log, "the RDMA device was removed") {
				t.Errorf("the target's log does not name the cause:\n%s", log)
			}
		})
	}
}

func attachOver(t *testing.T, link *peer.Link) (*harness.Attachment, *served) {
	t.Helper()
	r := harness.New(t)
	lun := serveOurs(r, "rdma-core", link.Addr)
	return r.LoginDevice(lun.url, "--recovery-timeout", "200ms"), lun
}

// failUnderLoad causes a fault while fio runs, which must then end with EIO.
func failUnderLoad(t *testing.T, a *harness.Attachment, fault func()) {
	t.Helper()
	sys := filepath.Join("/sys/block", filepath.Base(a.Device))
	_, before := requestsDone(t, sys)
	fio := a.StartFio("--name=load", "--rw=randrw", "--bs=16k", "--time_based", "--runtime=10m")
	fio.Await("fio's writes to finish", func() bool {
		_, writes := requestsDone(t, sys)
		return writes > before+32
	})
	fault()
	if r := fio.Wait(); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, "Input/output error") {
		t.Errorf("fio exited %d, want a failure with EIO:\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
}
