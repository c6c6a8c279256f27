//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

const ownTag = 0x1234

func TestGuestLinux7UblkStoresTheTuplesOfFio(t *testing.T) {
	const size = 1 << 20
	for _, f := range append(harness.ProtectedFormats, harness.Format{BlockSize: 512, PIType: 2}) {
		t.Run(f.String(), func(t *testing.T) {
			r := newUblkRig(t)
			target := r.StartTarget(f, size)
			a := r.LoginDevice(target.URL, "--ublk")
			checks, profile := "GUARD,REFTAG,APPTAG", "T10-DIF-TYPE1-CRC"
			if f.PIType == 3 {
				checks, profile = "GUARD,APPTAG", "T10-DIF-TYPE3-CRC"
			}
			if got := sysfsOf(t, a.Device, "integrity/format"); got != profile {
				t.Errorf("the kernel has the profile %s", got)
			}
			a.StartNewerFio("--name=tuples", "--ioengine=io_uring", "--rw=write", "--bsrange=4k-64k", "--verify=crc32c", "--md_per_io_size=1024",
				"--pi_act=0", "--pi_chk="+checks, fmt.Sprint("--apptag=", ownTag), "--apptag_mask=0xffff").Succeed()
			stored := readFile(t, target.File+".protection")
			for lba := range size / f.BlockSize {
				if got := pi.DecodeTuple(stored[lba*pi.TupleLen:]); got.AppTag != ownTag {
					t.Fatalf("block %d is stored with %+v", lba, got)
				}
			}
			// fio 3.41 asks for the tuples of a read, but returns before the code that compares them.
			disk := a.Open()
			got, err := disk.TryReadProtected(f, 0, size/f.BlockSize)
			if err != nil || !bytes.HasPrefix(stored, got.Tuples) {
				t.Errorf("a read does not bring the stored tuples: %v", err)
			}
			disk.Expect(0, readFile(t, target.File)) // and the kernel accepts them too
		})
	}
}

func TestGuestLinux7UblkWriteWithAWrongTupleChangesNothing(t *testing.T) {
	const size = 1 << 20 // several commands, of which the first are good
	r, f := newUblkRig(t), harness.DefaultFormat
	target := r.StartTarget(f, size)
	a := r.LoginDevice(target.URL, "--ublk")
	disk, good := a.Open(), harness.NewProtected(f, 0, harness.Random(1, size), ownTag)
	check(t, disk.TryWriteProtected(good))
	for field, off := range map[string]int{"guard": 0, "ref_tag": 7} {
		bad := harness.NewProtected(f, 0, harness.Random(2, size), ownTag)
		bad.Tuples[2000*pi.TupleLen+off] ^= 1
		expectErrno(t, "a wrong "+field, disk.TryWriteProtected(bad), syscall.EILSEQ)
		a.AwaitLog("lba=2000", "field="+field)
	}
	if !bytes.Equal(readFile(t, target.File), good.Data) || !bytes.HasPrefix(readFile(t, target.File+".protection"), good.Tuples) {
		t.Error("the target's files have changed")
	}
}

// The kernel shifts reference tags for a partition, and splits and merges requests.
func TestGuestLinux7UblkTuplesSurviveTheBlockLayer(t *testing.T) {
	const first, lba, blocks = 2048, 5, 600
	r, f := newUblkRig(t), harness.DefaultFormat
	target := r.StartTarget(f, 4<<20)
	a := r.LoginDevice(target.URL, "--ublk")
	harness.Tool(t, "sh", "-c", fmt.Sprintf(`echo %d, | sfdisk --quiet "$0"`, first), a.Device)
	set := func(name, value string) {
		check(t, os.WriteFile(filepath.Join("/sys/block", filepath.Base(a.Device), name), []byte(value), 0))
	}
	set("queue/max_sectors_kb", "64")
	disk, sent := harness.OpenDevice(t, a.Device+"p1"), harness.NewProtected(f, lba, harness.Random(1, blocks*f.BlockSize), ownTag)
	want := bytes.Clone(sent.Tuples) // the kernel shifts them in place
	check(t, disk.TryWriteProtected(sent))
	if got := target.Stored(first + lba + blocks - 1).Tuple(); got.AppTag != ownTag || got.RefTag != first+lba+blocks-1 {
		t.Errorf("the last block is stored with %+v", got)
	}
	// The block after them was never written, and has the escape.
	got, err := disk.TryReadProtected(f, lba, blocks+1)
	check(t, err)
	if want = append(want, bytes.Repeat([]byte{0xff}, pi.TupleLen)...); !bytes.HasPrefix(got.Data, sent.Data) || !bytes.Equal(got.Tuples, want) {
		t.Error("what was read differs from what was written")
	}

	merged := func() string { return strings.Fields(sysfsOf(t, a.Device, "stat"))[5] }
	before := merged()
	a.StartFio("--name=merged", "--rw=write", "--bs=1k", "--offset=2m", "--size=256k", "--iodepth_batch=32", "--iodepth_batch_complete_min=32",
		"--verify=crc32c").Succeed()
	if merged() == before {
		t.Error("the kernel has merged no writes")
	}

	// Without the kernel's tuples, requests get ours.
	set("integrity/write_generate", "0")
	set("integrity/read_verify", "0")
	if list := r.Must("list", "--json").Stdout; !strings.Contains(list, `"pi_from": "iserctl"`) || !strings.Contains(list, "write_generate is 0") {
		t.Errorf("the list is %s", list)
	}
	data := harness.Random(2, f.BlockSize)
	disk.Write(0, data)
	disk.Expect(0, data)
	if got := target.Stored(first).Tuple(); got != (pi.Tuple{Guard: pi.Guard(data), RefTag: first}) {
		t.Errorf("a write without a tuple is stored with %+v", got)
	}
}

// A page that changed after the kernel had made its tuples would fail its write.
func TestGuestLinux7UblkPageCacheHoldsStillForItsWrites(t *testing.T) {
	const size = 256 << 10
	r := newUblkRig(t)
	a := r.LoginDevice(r.StartTarget(harness.DefaultFormat, busyDiskSize).URL, "--ublk")
	rewrite := func(path string) {
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		check(t, err)
		defer f.Close()
		_, err = f.Write(make([]byte, size))
		check(t, err)
		mapped, err := syscall.Mmap(int(f.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		check(t, err)
		load := harness.StartLoad(t, 2, func(worker, round int) (err error) {
			if off := round * 4099 % size; worker == 0 {
				mapped[off]++
			} else {
				_, err = f.WriteAt([]byte{byte(round)}, int64(off))
			}
			return err
		})
		for range 10 {
			load.AwaitProgress()
			check(t, f.Sync())
		}
		_, err = load.Stop()
		check(t, errors.Join(err, syscall.Munmap(mapped), f.Sync()))
	}
	rewrite(a.Device)
	harness.Tool(t, "mkfs.ext4", "-q", "-F", "-b", "4096", a.Device)
	rewrite(filepath.Join(mountOn(t, a.Device, "ext4", ""), "file"))
	if n := a.Stats().PIErrors; n != 0 {
		t.Errorf("pi_errors is %d", n)
	}
}

func TestGuestUblkChangingBufferLeavesNoBadBlock(t *testing.T)       { ublkChangingBuffer(t) }
func TestGuestLinux7UblkChangingBufferLeavesNoBadBlock(t *testing.T) { ublkChangingBuffer(t) }

func ublkChangingBuffer(t *testing.T) {
	const size, writes = 64 << 10, 32
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, writes*size)
	a := r.LoginDevice(target.URL, "--ublk")
	device, err := os.OpenFile(a.Device, os.O_WRONLY|syscall.O_DIRECT, 0)
	check(t, err)
	defer device.Close()
	buf := directBuffer(t, harness.Random(1, size))

	var changes atomic.Int64
	changer := harness.StartLoad(t, 1, func(_, round int) error {
		buf[round*509%size]++
		changes.Add(1)
		return nil
	})
	var refused, raced int
	for i := 0; i < writes || raced < writes || onLinux7() && refused == 0; i++ {
		before := changes.Load()
		switch _, err := device.WriteAt(buf, int64(i%writes*size)); {
		case errors.Is(err, syscall.EILSEQ) && onLinux7(): // it changed after the kernel had made its tuples
			refused++
		case err != nil:
			t.Fatal(err)
		}
		if changes.Load() != before {
			raced++
		}
	}
	_, err = changer.Stop()
	check(t, err)
	t.Logf("%d writes saw their buffer change, and %d were refused", raced, refused)
	if s := harness.ParseScrub(t, r.Run("scrub", target.URL, "--json"), 0); !s.Complete || len(s.BadBlocks) > 0 {
		t.Errorf("scrub gave %+v", s)
	}
}
