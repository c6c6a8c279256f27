//go:build guest

package guest

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

const (
	cellSize  = 2 << 20
	matrixLUN = 5 * cellSize
)

// mixedSizes has a block, the most that fits in a command, sizes off the page boundary, and one
// that rdma-core splits. The last is also the most that libiscsi sends without hanging.
var mixedSizes = []int{512, 3584, 8192, 8192 + 512, 64<<10 + 512, 256 << 10}

// A served LUN is shared by the cells of one column.
type served struct {
	url, file string
	ours      *harness.Target // nil for LIO and tgt
	cells     int
}

// claim returns the offset of bytes that no cell has written, so that another's data cannot pass for this one's.
func (s *served) claim() int64 {
	s.cells++
	return int64(s.cells-1) * cellSize
}

func serveOurs(r *harness.Rig, provider, host string) *served {
	g := r.StartTarget(harness.DefaultFormat, matrixLUN, "--provider", provider, "--listen", host+":0", "--no-auth")
	return &served{url: g.URL, file: g.File, ours: g}
}

// TestGuestMatrix is the matrix of docs/peers.md.
func TestGuestMatrix(t *testing.T) {
	r, siw, rxe := harness.New(t), peer.SIW(t), peer.RXE(t)
	iwarp, coreSIW, coreRXE := serveOurs(r, "iwarp", siw), serveOurs(r, "rdma-core", siw), serveOurs(r, "rdma-core", rxe)

	lioFile := emptyImage(t, r, matrixLUN)
	lio := peer.StartLIO(t, peer.FileStore(t, lioFile))
	lioPortals, onLIO := map[string]string{siw: lio.AddPortal(siw), rxe: lio.AddPortal(rxe)}, &served{file: lioFile}
	// tgt takes no immediate data and never invalidates a key, unlike LIO and our target.
	onTGT := &served{file: emptyImage(t, r, matrixLUN)}
	tgt := peer.StartTGT(t, onTGT.file)

	for _, row := range []struct {
		name, host string
		initiator
		ours map[string]*served
	}{
		{"iwarp", siw, onIWARP, map[string]*served{"iwarp": iwarp}},
		{"rxe", rxe, onRXE, map[string]*served{"rdma-core": coreRXE}},
		{"siw", siw, onSIW, map[string]*served{"iwarp": iwarp, "rdma-core": coreSIW}},
	} {
		onLIO.url, onTGT.url = "iser://"+lioPortals[row.host]+"/"+lio.Name+"/0", "iser://"+row.host+"/"+tgt.Name+"/1"
		t.Run(row.name+"-to-LIO", func(t *testing.T) { row.check(t, onLIO) })
		t.Run(row.name+"-to-tgt", func(t *testing.T) { row.check(t, onTGT) })
		for provider, lun := range row.ours {
			t.Run(row.name+"-to-our-"+provider, func(t *testing.T) { row.check(t, lun) })
		}
	}
	t.Run("rxe-standing-to-our-rdma-core", func(t *testing.T) {
		initiator{"rdma-core", "standing", []string{"--registration", "standing"}}.check(t, coreRXE)
	})
	t.Run("vhost-on-rxe-to-LIO", func(t *testing.T) { checkGuestsMemory(t, "iser://"+lioPortals[rxe]+"/"+lio.Name+"/0", lioFile) })

	peer.StartKernel(t)
	preload := keepLibiscsiContext(t)
	for name, lun := range map[string]*served{"siw-to-our-iwarp": iwarp, "rxe-to-our-rdma-core": coreRXE} {
		t.Run("ib_iser-"+name, func(t *testing.T) {
			verifyMixedSizes(t, peer.KernelLogin(t, lun.ours.Portal(), lun.ours.Name()), lun.file, lun.claim(), 512)
		})
		t.Run("libiscsi-"+name, func(t *testing.T) { checkLibiscsi(t, lun, preload) })
	}

	// The other initiators would hide a dropped connection by logging in again.
	for _, lun := range []*served{iwarp, coreSIW, coreRXE} {
		lun.ours.Stop()
		if log := lun.ours.Wait().Stderr; strings.Count(log, "logged out") != lun.cells || strings.Contains(log, "lost its connection") {
			t.Errorf("%s did not see %d sessions that all logged out:\n%s", lun.url, lun.cells, log)
		}
	}
}

// checkGuestsMemory reads what earlier cells wrote into a virtual machine's memory. The device gets that
// with per-io, and never through a window of rxe, which would reach all of it.
func checkGuestsMemory(t *testing.T, url, file string) {
	want := readFile(t, file)[:64<<10]
	for registration, direct := range map[string]int64{"per-io": int64(len(want)), "window": 0} {
		a := harness.New(t).LoginVhost(url, "--registration", registration, "--pin-guest", "--initiator-name", peer.Initiator, "--recovery-timeout", "0")
		disk, err := vhostclient.Dial(a.Device)
		check(t, err)
		read := scsi.RW{Blocks: uint32(len(want) / 512)}
		r, err := disk.Do(vhostclient.Command{CDB: read.CDB16(), In: len(want), Piece: len(want)})
		check(t, err)
		if got := a.Stats().DirectBytes; got != direct || !bytes.Equal(r.Data.Bytes, want) {
			t.Errorf("with %s, %d bytes came without a copy, want %d; they are right: %v", registration, got, direct, bytes.Equal(r.Data.Bytes, want))
		}
		disk.Close()
		a.Logout()
	}
}

// An initiator is iserctl with some flags, and what "list" must then show.
type initiator struct {
	provider, registration string
	flags                  []string
}

var (
	onIWARP = initiator{"iwarp", "fast-registration", []string{"--provider", "iwarp"}}
	onRXE   = initiator{"rdma-core", "window", nil}
	onSIW   = initiator{"rdma-core", "per-io", nil}
)

func (in initiator) check(t *testing.T, lun *served) {
	// Without recovery, a connection that is lost fails the test.
	a := harness.New(t).LoginDevice(lun.url, append(in.flags, "--initiator-name", peer.Initiator, "--recovery-timeout", "0")...)
	if a.Provider != in.provider || a.Registration != in.registration {
		t.Errorf("list shows %s with %s, want %s with %s", a.Provider, a.Registration, in.provider, in.registration)
	}
	unconfined := in.registration == "window" || in.registration == "standing" // the windows are rxe's
	if strings.Contains(a.Notes, "unless you trust it") != unconfined {
		t.Errorf("with %s, login said:\n%s", in.registration, a.Notes)
	} else if unconfined {
		a.AwaitLog("level=warning", "unless", "trust")
	}
	off := lun.claim()
	verifyMixedSizes(t, a.Device, lun.file, off, 512)
	if lun.ours != nil {
		if a.PIType != 1 {
			t.Errorf("list shows PI type %d, want 1", a.PIType)
		}
		catchSpoiledBlock(a, lun.ours, off)
	}
	a.Logout()
}

// verifyMixedSizes has fio write and verify a cell's bytes, and then finds them in the target's own file.
func verifyMixedSizes(t *testing.T, device, file string, off int64, blockSize int) {
	t.Helper()
	dir := t.TempDir()
	var sizes []int
	for _, n := range mixedSizes {
		sizes = append(sizes, (n+blockSize-1)/blockSize*blockSize)
	}
	sizes = slices.Compact(sizes)
	var split []string
	for _, n := range sizes {
		split = append(split, fmt.Sprint(n, "/"))
	}
	// The depth is low because LIO hangs up on a write whose data takes 3 s.
	harness.Tool(t, "fio", "--name=mixed", "--thread", "--filename="+device, "--ioengine=libaio", "--direct=1", "--iodepth=8",
		"--rw=write", fmt.Sprint("--offset=", off), fmt.Sprint("--size=", cellSize), "--bssplit="+strings.Join(split, ":"),
		"--verify=crc32c", "--verify_fatal=1", "--verify_backlog=16", "--verify_state_save=0", "--end_fsync=1",
		"--write_lat_log="+dir+"/sizes", "--output-format=json", "--output="+dir+"/report")
	jobs, err := fio.ReadReport(dir+"/report", 1)
	check(t, err)
	if job := jobs[0]; job.Write.Bytes < cellSize/2 || job.Read.Bytes < job.Write.Bytes {
		t.Errorf("fio wrote %d bytes and verified %d", job.Write.Bytes, job.Read.Bytes)
	}
	log := string(readFile(t, dir+"/sizes_lat.1.log"))
	for _, n := range sizes {
		if !strings.Contains(log, fmt.Sprintf(", 1, %d,", n)) { // 1 is a write
			t.Errorf("fio made no write of %d bytes", n)
		}
	}
	disk := harness.OpenDevice(t, device)
	defer disk.Close()
	disk.Expect(off, readFile(t, file)[off:off+cellSize])
}

// catchSpoiledBlock flips a bit in the target's file, which the target sends as it is.
func catchSpoiledBlock(a *harness.Attachment, g *harness.Target, off int64) {
	const before, after = 37, 90 // blocks of the same read
	lba := off/int64(g.BlockSize) + before
	disk, good := a.Open(), g.Stored(lba)
	defer disk.Close()
	g.Store(lba, g.Damages()[0].Apply(g, lba))
	disk.ExpectError(syscall.EIO, off, (before+1+after)*g.BlockSize)
	a.AwaitLog(fmt.Sprint("lba=", lba), "field=guard")
	g.Store(lba, good)
	disk.Expect(lba*int64(g.BlockSize), good.Data())
}

// keepLibiscsiContext returns a library that keeps libiscsi from freeing its context after
// the logout. Version 1.19 leaves its iSER connection thread running, and that writes to
// the context when the target hangs up.
func keepLibiscsiContext(t *testing.T) (preload string) {
	stem := t.TempDir() + "/keep"
	check(t, os.WriteFile(stem+".c", []byte("int iscsi_destroy_context(void *context) { return 0; }\n"), 0o600))
	harness.Tool(t, "gcc", "-shared", "-fPIC", "-o", stem+".so", stem+".c")
	return stem + ".so"
}

// checkLibiscsi has qemu-io write each size, and read all of them back.
func checkLibiscsi(t *testing.T, lun *served, preload string) {
	args := []string{"LD_PRELOAD=" + preload, "qemu-io", "--image-opts", "driver=iscsi,transport=iser,lun=0,portal=" + lun.ours.Portal() + ",target=" + lun.ours.Name()}
	var reads []string
	var want []byte
	off := lun.claim()
	for i, n := range mixedSizes {
		request := fmt.Sprintf(" -P %d %d %d", i+1, off+int64(len(want)), n)
		args, reads = append(args, "-c", "write"+request), append(reads, "-c", "read"+request)
		want = append(want, bytes.Repeat([]byte{byte(i + 1)}, n)...)
	}
	if out := harness.Tool(t, "env", append(args, reads...)...); strings.Count(out, "read ") != len(mixedSizes) || strings.Contains(out, "failed") {
		t.Errorf("qemu-io printed:\n%s", out)
	}
	if !bytes.HasPrefix(readFile(t, lun.file)[off:], want) {
		t.Error("the target's file differs from what was written")
	}
}
