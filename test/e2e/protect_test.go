package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// rawDisk is an image from before PI, and the version that each of its blocks should have.
type rawDisk struct {
	*os.File
	versions []uint32 // 0 for zeros
}

const blocksPerMiB = 1 << 20 / 512

// newRawDisk leaves every fourth MiB a hole.
func newRawDisk(t *testing.T, path string, mib int) rawDisk {
	f, err := os.Create(path)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	must(t, f.Truncate(int64(mib)<<20))
	d, buf := rawDisk{f, make([]uint32, mib*blocksPerMiB)}, make([]byte, 1<<20)
	for lba := 0; lba < len(d.versions); lba += blocksPerMiB {
		if lba/blocksPerMiB%4 != 3 {
			_, err := f.WriteAt(d.next(buf, lba, 1), int64(lba)*512)
			must(t, err)
		}
	}
	return d
}

// next fills b with a new version of the blocks at lba.
func (d rawDisk) next(b []byte, lba int, version uint32) []byte {
	for i := range len(b) / 512 {
		d.versions[lba+i] = version
	}
	return stamp(b, lba, version)
}

// check reads the files themselves. Each block must have its data, and a good tuple unless it is in a hole.
func (d rawDisk) check(t *testing.T) {
	t.Helper()
	tuples, err := os.ReadFile(d.Name() + ".protection")
	must(t, err)
	data, want, holes := make([]byte, 1<<20), make([]byte, 512), 0
	for lba, version := range d.versions {
		if lba%blocksPerMiB == 0 {
			_, err := d.ReadAt(data, int64(lba)*512)
			must(t, err)
		}
		if clear(want); version != 0 {
			stamp(want, lba, version)
		}
		block, tuple := data[lba%blocksPerMiB*512:][:512], pi.DecodeTuple(tuples[lba*pi.TupleLen:])
		if !bytes.Equal(block, want) {
			t.Fatalf("block %d starts with %x, and should have version %d", lba, block[:8], version)
		}
		if tuple == (pi.Tuple{Guard: pi.Guard(block), RefTag: uint32(lba)}) {
			continue
		}
		next, err := unix.Seek(int(d.Fd()), int64(lba)*512, unix.SEEK_DATA)
		if hole := next > int64(lba)*512 || errors.Is(err, syscall.ENXIO); !hole || tuple != (pi.Tuple{Guard: 0xffff, AppTag: 0xffff, RefTag: 0xffffffff}) {
			t.Fatalf("block %d has the tuple %+v", lba, tuple)
		}
		holes++
	}
	if holes < len(d.versions)/8 {
		t.Errorf("only %d of %d blocks are still holes", holes, len(d.versions))
	}
}

var resumedAt = regexp.MustCompile(`resuming at LBA (\d+)`)

func TestHeavyProtectUnderWritesAndFiftyKillsLeavesEveryAllocatedBlockGood(t *testing.T) {
	t.Parallel()
	const kills, workers, mib = 50, 4, 512
	r := harness.NewWithoutRaceDetector(t)
	disk, portal := newRawDisk(t, r.Path("raw.img"), mib), tgttest.ReservePort(t)
	serve := func(args ...string) *harness.Target {
		return r.Serve(disk.Name(), harness.DefaultFormat, append(args, "--listen", portal)...)
	}
	target := serve()
	a := r.LoginSocket(target.URL, "--pi", "require")
	client := a.Client()
	// Each worker has its own 8 KiB in every 32, of which it writes and reads back any part.
	load := harness.StartLoad(t, workers, func(worker, round int) error {
		random := rand.New(rand.NewPCG(uint64(round), uint64(worker)))
		n := 1 + random.IntN(16)
		lba := (random.IntN(len(disk.versions)/16/workers/4)*4*workers+worker)*16 + random.IntN(16-n+1)
		want, got := disk.next(make([]byte, n*512), lba, uint32(round)+2), make([]byte, n*512)
		if _, err := client.WriteAt(want, int64(lba)*512); err != nil {
			return err
		}
		if _, err := client.ReadAt(got, int64(lba)*512); err != nil || bytes.Equal(got, want) {
			return err
		}
		return fmt.Errorf("LBA %d does not hold what was written", lba)
	})
	target.Stop()

	// Only a kill in the middle of a pass counts. If the machine is too fast for that, the tuples are taken away again.
	reached, resumed, passes := 0, 0, 1
	for killed := 0; killed < kills; {
		target = serve("--protect")
		load.AwaitProgress()
		target.Kill()
		if m := resumedAt.FindStringSubmatch(target.Log()); m != nil {
			lba, _ := strconv.Atoi(m[1])
			if resumed++; lba < reached {
				t.Fatalf("it resumed at LBA %d, after %d", lba, reached)
			}
			reached = lba
		} else if reached > 0 {
			t.Fatalf("it had reached LBA %d, and started over:\n%s", reached, target.Log())
		}
		if _, err := os.Stat(disk.Name() + ".protecting"); err == nil {
			killed++
		} else if reached = 0; strings.Contains(target.Log(), harness.ProtectDone) {
			if passes++; passes > 4*kills {
				t.Fatal("each pass ends before a write gets through")
			}
			must(t, os.WriteFile(disk.Name()+".protection", bytes.Repeat([]byte{0xff}, len(disk.versions)*pi.TupleLen), 0o600))
		}
	}
	target = serve("--protect")
	target.AwaitLog(harness.ProtectDone)
	load.AwaitProgress()
	rounds, err := load.Stop()
	must(t, err)
	t.Logf("%d passes, %d resumptions, and %v writes", passes, resumed, rounds)
	if s := a.Stats(); s.PIErrors > 0 || resumed == 0 {
		t.Errorf("%d PI errors, and %d resumptions", s.PIErrors, resumed)
	}
	disk.check(t)
	client.Close()
	a.Logout()
	r.Must("scrub", "--strict", target.URL)
}

func TestHeavyProtectNeedsNoMoreMemoryForALargerLUN(t *testing.T) {
	t.Parallel()
	r := harness.NewWithoutRaceDetector(t)
	peak := func(mib int, size int64) int64 {
		disk := newRawDisk(t, r.Path("raw.img"), mib)
		must(t, disk.Truncate(size))
		target := r.Serve(disk.Name(), harness.DefaultFormat, "--protect")
		defer target.Stop()
		target.AwaitLog(fmt.Sprintf("; %d tuples made", mib/4*3*blocksPerMiB))
		return int64(harness.ProcStatus(t, target.PID()).VmHWM)
	}
	// The larger one has 6 MiB of tuples to make, and four million MiB to keep track of.
	small, large := peak(8, 8<<20), peak(512, 4<<40)
	if t.Logf("%d KiB and %d KiB", small>>10, large>>10); large > small+4<<20 {
		t.Error("memory has grown")
	}
}

func TestProtectConvertsALUNWithoutPI(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	disk := newRawDisk(t, r.Path("raw.img"), 4)
	serial := func(target *harness.Target) string {
		defer target.Stop()
		var lun struct{ Serial string }
		r.JSON(&lun, "inspect", target.URL)
		return lun.Serial
	}
	before := serial(r.Serve(disk.Name(), harness.Format{BlockSize: 512}))
	target := r.Serve(disk.Name(), harness.DefaultFormat, "--protect")
	target.AwaitLog(harness.ProtectDone)
	if after := serial(target); after != before || before == "" {
		t.Errorf("the serial number was %q, and is %q", before, after)
	}
	disk.check(t)
}
