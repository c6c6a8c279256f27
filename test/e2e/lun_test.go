package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// tgtLUN has a tgtd serve a sparse file under that number, with these parameters of tgtadm.
func tgtLUN(t *testing.T, number int, size int64, blockSize int, params string) (g *tgttest.Target, url, file string) {
	g, file = tgttest.Start(t), tgttest.Disk(t, size)
	unit := []string{"--tid", "1", "--lun", fmt.Sprint(number)}
	g.Admin("new", "logicalunit", append(unit, "--backing-store", file, "--blocksize", fmt.Sprint(blockSize))...)
	if params != "" {
		g.Admin("update", "logicalunit", append(unit, "--params", params)...)
	}
	return g, g.URL(number), file
}

func expectInFile(t *testing.T, file string, off int64, want []byte) {
	t.Helper()
	f, err := os.Open(file)
	must(t, err)
	defer f.Close()
	got := make([]byte, len(want))
	if _, err := f.ReadAt(got, off); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the target's file has other data at %d; error %v", off, err)
	}
}

func allocated(t *testing.T, file string) int64 {
	t.Helper()
	var stat syscall.Stat_t
	must(t, syscall.Stat(file, &stat))
	return stat.Blocks * 512
}

func TestTheLastBlockOfEachKindOfLUNOnTGT(t *testing.T) {
	for name, lun := range map[string]struct {
		number, blockSize int
		size              int64
	}{
		"4096-byte blocks": {1, 4096, 1 << 20},
		"3 TiB":            {1, 512, 3 << 40},
		"LUN 300":          {300, 512, 1 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, url, file := tgtLUN(t, lun.number, lun.size, lun.blockSize, "")
			a := harness.New(t).LoginSocket(url)
			if c := a.Client(); c.Size() != lun.size || c.BlockSize() != lun.blockSize {
				t.Errorf("the disk has %d bytes in blocks of %d", c.Size(), c.BlockSize())
			}
			disk, data, last := a.Open(), harness.Random(1, lun.blockSize), lun.size-int64(lun.blockSize)
			disk.Write(last, data)
			disk.Expect(last, data)
			expectInFile(t, file, last, data)
		})
	}
}

func TestAWriteProtectedLUNAttachesReadOnly(t *testing.T) {
	r := harness.New(t)
	_, onTGT, _ := tgtLUN(t, 1, 1<<20, 512, "readonly=1")
	file := r.StartTarget(harness.DefaultFormat, 1<<20)
	file.Stop()
	for _, url := range []string{onTGT, r.Serve(file.File, harness.DefaultFormat, "--read-only").URL} {
		disk := r.LoginSocket(url).Open()
		if err := disk.TryWrite(0, harness.Random(1, 512)); !errors.Is(err, syscall.EPERM) {
			t.Errorf("a write to %s: error %v, want EPERM", url, err)
		}
		disk.Expect(0, make([]byte, 512))
	}
	var list []struct {
		ReadOnly bool `json:"read_only"`
	}
	if r.JSON(&list, "list"); !list[0].ReadOnly || !list[1].ReadOnly {
		t.Errorf("list shows %+v", list)
	}
}

const thinSize = 4 << 20

// discardAndZero fills a disk, discards its second MiB and zeroes most of its third.
func discardAndZero(t *testing.T, a *harness.Attachment, file string) {
	t.Helper()
	client, data := a.Client(), harness.Random(1, thinSize)
	a.Open().Write(0, data)
	must(t, client.Flush())
	before := allocated(t, file)
	must(t, client.Trim(1<<20, 1<<20))
	if freed := before - allocated(t, file); freed < 1<<20-64<<10 {
		t.Errorf("a discard of 1 MiB freed %d bytes", freed)
	}
	from, to := 2<<20+client.BlockSize(), 3<<20-client.BlockSize()
	must(t, client.WriteZeroes(int64(from), int64(to-from)))
	if freed := before - allocated(t, file); freed < 2<<20-128<<10 {
		t.Errorf("a discard and a zeroing of 1 MiB each freed %d bytes", freed)
	}
	clear(data[1<<20 : 2<<20]) // both targets punch a hole
	clear(data[from:to])
	a.Open().Expect(0, data)
	expectInFile(t, file, 0, data)
}

func TestDiscardAndZeroesOnTGT(t *testing.T) {
	_, url, file := tgtLUN(t, 1, thinSize, 512, "thin_provisioning=1")
	discardAndZero(t, harness.New(t).LoginSocket(url), file)
}

func TestDiscardAndZeroesLeaveValidPI(t *testing.T) {
	for _, f := range protectedFormats() {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			target := r.StartTarget(f, thinSize)
			discardAndZero(t, r.LoginSocket(target.URL), target.File)
			// Zeroed blocks keep their protection, and only discarded ones lose it.
			got, perMiB := harness.ParseScrub(t, r.Run("scrub", target.URL, "--json"), 0), int64(1<<20/f.BlockSize)
			if got.Good != 3*perMiB || got.Unprotected != perMiB {
				t.Errorf("got %+v", got)
			}
		})
	}
}

// expectGrown checks that list, the log and a new client have the size, and that the new blocks work.
func expectGrown(t *testing.T, a *harness.Attachment, file string, size int64) {
	t.Helper()
	if listed, seen := a.ListedSize(), a.Client().Size(); listed != size || seen != size {
		t.Fatalf("list shows %d bytes and a client sees %d, want %d", listed, seen, size)
	}
	a.AwaitLog("msg=resized", fmt.Sprint("size=", size))
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Expect(size-4096, make([]byte, 4096))
	disk.Write(size-4096, data)
	disk.Expect(size-4096, data)
	expectInFile(t, file, size-4096, data)
}

func TestAUnitAttentionGrowsTheDisk(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginSocket(target.URL)
	disk := a.Open()
	target.Grow(3 << 20)
	harness.Await(t, "the new size", func() bool {
		disk.Expect(0, make([]byte, 512))
		return a.ListedSize() != 1<<20
	})
	expectGrown(t, a, target.File, 3<<20)
}

// tgt measures a file only when it opens it, which it does again for the new path of a removable LUN that is offline.
func TestRescanGrowsTheDiskOnTGT(t *testing.T) {
	g, url, file := tgtLUN(t, 1, 1<<20, 512, "removable=1")
	r := harness.New(t)
	a := r.LoginSocket(url)
	resize := func(size int64) {
		must(t, os.Truncate(file, size))
		for _, params := range []string{"online=0", "path=" + file} {
			g.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", params)
		}
	}
	resize(3 << 20)
	var growth struct{ Size int64 }
	if r.JSON(&growth, "rescan", a.Device); growth.Size != 3<<20 {
		t.Errorf("rescan says %d bytes", growth.Size)
	}
	expectGrown(t, a, file, 3<<20)

	must(t, a.Client().Flush())
	resize(2 << 20)
	r.Refused(1, "it has 2097152 bytes, not 3145728", "rescan", a.Device)
}
