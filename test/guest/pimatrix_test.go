//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// These are the cells of docs/peers.md that have Linux's PI at one end of the wire, or at both.

// watchKernel fails the test if the kernel logs a fault of its own during it, or any of these words.
func watchKernel(t *testing.T, words ...string) {
	takeKernelLog(t)
	t.Cleanup(func() {
		log := takeKernelLog(t)
		if slices.ContainsFunc(append(words, "BUG", "WARNING:", "Oops"), func(w string) bool { return strings.Contains(log, w) }) {
			t.Errorf("the kernel logged:\n%s", log)
		}
	})
}

// lioWithPI serves a new LUN on host, whose tuples LIO keeps in a file and puts on the wire.
func lioWithPI(t *testing.T, f harness.Format, host string) *protectedLUN {
	watchKernel(t)
	r := harness.New(t)
	file := emptyImage(t, r, cellSize)
	lio := peer.StartLIO(t, peer.FileStore(t, file,
		"emulate_tpu=1", "emulate_tpws=1", "unmap_zeroes_data=1", fmt.Sprint("block_size=", f.BlockSize), fmt.Sprint("pi_prot_type=", f.PIType), "pi_prot_format=1"))
	lio.Set("attrib/t10_pi", "1")
	return &protectedLUN{Format: f, t: t, rig: r, file: file, url: "iser://" + lio.AddPortal(host) + "/" + lio.Name + "/0"}
}

// attach logs iserctl in. Without recovery, a connection that is lost fails the test.
func (l *protectedLUN) attach(in initiator) *harness.Attachment {
	l.flags = in.flags
	a := l.rig.LoginDevice(l.url, append(in.flags, "--pi", "require", "--recovery-timeout", "0")...)
	if a.Provider != in.provider || a.Registration != in.registration || a.PIType != l.PIType {
		l.t.Errorf("list shows %s with %s and PI type %d", a.Provider, a.Registration, a.PIType)
	}
	l.use(a.Device, syscall.EIO)
	l.reported = a.AwaitLog
	return a
}

// attachKernel logs ib_iser in, and checks that sd has tuples both in memory and on the wire.
func (l *protectedLUN) attachKernel() {
	parts := strings.Split(l.url, "/")
	l.use(peer.KernelLogin(l.t, parts[2], parts[3]), syscall.EILSEQ)
	for name, want := range map[string]string{"protection_mode": fmt.Sprint("dix", l.PIType), "protection_type": fmt.Sprint(l.PIType)} {
		paths, _ := filepath.Glob("/sys/block/" + filepath.Base(l.device) + "/device/scsi_disk/*/" + name)
		if len(paths) != 1 || string(readFile(l.t, paths[0])) != want+"\n" {
			l.t.Fatalf("sd's %s is not %s in %v", name, want, paths)
		}
	}
}

// TestGuestPIKernelToLIO is the control: the checks of the other cells hold with no iserctl in them.
// LIO also checks each tuple against its block by itself, so softsig is not its own judge.
func TestGuestPIKernelToLIO(t *testing.T) {
	peer.StartSoftsig(t)
	peer.StartKernel(t)
	l := lioWithPI(t, harness.DefaultFormat, peer.RXE(t)) // on siw, LIO can warn when ib_iser logs out
	l.attachKernel()
	l.verifiedIO()
	l.spoilMedium()
	l.spoilWire()
	l.heal()
}

func TestGuestPIToLIO(t *testing.T) {
	peer.StartSoftsig(t)
	for _, row := range []struct {
		name, host string
		initiator
	}{{"iwarp", peer.SIW(t), onIWARP}, {"rxe", peer.RXE(t), onRXE}, {"siw", peer.SIW(t), onSIW}} {
		for _, f := range harness.ProtectedFormats {
			t.Run(row.name+"-"+f.String(), func(t *testing.T) {
				l := lioWithPI(t, f, row.host)
				a := l.attach(row.initiator)
				l.checkCell()
				expectUndisturbed(t, l.rig, a)
				l.disk.Close()
				a.Logout()
			})
		}
	}
}

func expectUndisturbed(t *testing.T, r *harness.Rig, a *harness.Attachment) {
	t.Helper()
	var stats struct {
		Reconnects, Errors int
		PIErrors           int `json:"pi_errors"`
	}
	// After a failure to zero, the kernel would have written the zeros itself.
	if r.JSON(&stats, "stats", a.Device); stats.Reconnects != 0 || stats.Errors != stats.PIErrors {
		t.Errorf("the counters are %+v", stats)
	}
}

func TestGuestPIFromTheKernel(t *testing.T) {
	peer.StartSoftsig(t)
	peer.StartKernel(t)
	for _, row := range []struct{ name, host, provider string }{
		{"siw-to-our-iwarp", peer.SIW(t), "iwarp"}, {"rxe-to-our-rdma-core", peer.RXE(t), "rdma-core"},
	} {
		for _, f := range harness.ProtectedFormats {
			t.Run(row.name+"-"+f.String(), func(t *testing.T) {
				// The kernel says this of a dropped connection, which it hides by logging in again,
				// and of a target that is the first to hang up after the logout.
				watchKernel(t, "conn error")
				r := harness.New(t)
				g := r.StartTarget(f, cellSize, "--provider", row.provider, "--listen", row.host+":0", "--no-auth")
				l := &protectedLUN{Format: f, t: t, rig: r, file: g.File, url: g.URL, flags: []string{"--provider", row.provider}}
				l.attachKernel()
				l.checkCell()
				if f == harness.DefaultFormat {
					l.disk.Close()
					harness.Tool(t, "mkfs.ext4", "-q", "-F", l.device)
					harness.Tool(t, "fsck.ext4", "-n", "-f", l.device)
				}
			})
		}
	}
}

// LIO refuses WRITE SAME on a store with PI, and iserctl then sends no other. So each length has its own login.
func TestGuestPIZeroingOnLIOKeepsTheConnection(t *testing.T) {
	peer.StartSoftsig(t)
	for _, n := range []int{512, 4096, 1 << 20} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			l := lioWithPI(t, harness.DefaultFormat, peer.SIW(t))
			a := l.attach(onIWARP)
			l.fill()
			l.zero(512<<10, n)
			l.expectScrub(0)
			expectUndisturbed(t, l.rig, a)
		})
	}
}

// With the UNMAP bit it does take WRITE SAME, even after it has refused one without.
func TestGuestPIZeroingOnLIOMakesAHoleWithoutProtection(t *testing.T) {
	peer.StartSoftsig(t)
	l := lioWithPI(t, harness.DefaultFormat, peer.SIW(t))
	a := l.attach(onIWARP)
	l.fill()
	l.zero(0, 4096)
	const off, n = 512 << 10, 1 << 20
	harness.Tool(t, "fallocate", "--punch-hole", fmt.Sprint("--offset=", off), fmt.Sprint("--length=", n), l.device)
	clear(l.data[off:][:n])
	l.expectData()
	l.expectScrub(n)
	f, err := os.Open(l.file)
	check(t, err)
	defer f.Close()
	if next, err := f.Seek(off, unix.SEEK_DATA); err != nil || next != off+n {
		t.Errorf("the hole in LIO's file ends at %d: %v", next, err)
	}
	expectUndisturbed(t, l.rig, a)
}

func TestGuestPIRepairOnLIO(t *testing.T) {
	peer.StartSoftsig(t)
	l := lioWithPI(t, harness.DefaultFormat, peer.SIW(t))
	a := l.attach(onIWARP)
	l.fill()
	l.repair(badData)
	expectUndisturbed(t, l.rig, a)
	l.disk.Close()
	a.Logout()
	l.repair(badTuple) // on a session of its own
	l.expectScrub(0)
}

// For a store without PI, LIO can make and strip the tuples in its adapter. It then fetches
// a tuple with every block, even of a WRITE SAME that has none, and so breaks the connection.
func TestGuestPIZeroingOutlivesAWriteSameThatEndsTheConnection(t *testing.T) {
	peer.StartSoftsig(t)
	watchKernel(t)
	r := harness.New(t)
	file := emptyImage(t, r, cellSize)
	lio := peer.StartLIO(t, peer.FileStore(t, file))
	lio.Set("attrib/t10_pi", "1")
	lio.Set("attrib/fabric_prot_type", "3") // with type 1, it counts reference tags from 0 in each command
	l := &protectedLUN{t: t, file: file, url: "iser://" + lio.AddPortal(peer.RXE(t)) + "/" + lio.Name + "/0"}
	a := r.LoginDevice(l.url, "--pi", "require", "--registration", "per-io") // rxe would let LIO read past a window
	l.use(a.Device, syscall.EIO)
	l.fill()
	l.zero(4096, 1<<20)
	l.zero(3<<19, 4096)
	var stats struct{ Reconnects, Errors int }
	if r.JSON(&stats, "stats", a.Device); stats.Reconnects != 1 || stats.Errors != 0 {
		t.Errorf("the counters are %+v, want one reconnect and no error", stats)
	}
}
