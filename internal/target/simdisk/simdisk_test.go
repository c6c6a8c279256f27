package simdisk

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, d *Disk) vfs.File {
	t.Helper()
	f, err := d.Process().Open("f", os.O_RDWR|os.O_CREATE)
	check(t, err)
	return f
}

// fill writes two pages of one letter.
func fill(f vfs.File, letter byte) (int, error) {
	return f.Pwrite(bytes.Repeat([]byte{letter}, 2*pageSize), 0)
}

// synced returns a disk whose file holds "a" for good, and then the letters.
func synced(t *testing.T, seed uint64, letters string) (*Disk, vfs.File) {
	d := New(seed, 512)
	f := open(t, d)
	_, err := fill(f, 'a')
	check(t, errors.Join(err, f.Sync(), d.Process().SyncDir("f")))
	for _, letter := range []byte(letters) {
		_, err := fill(f, letter)
		check(t, err)
	}
	return d, f
}

// sectors returns the letter of each sector.
func sectors(t *testing.T, f vfs.File) (letters string) {
	t.Helper()
	b := make([]byte, 2*pageSize)
	if !f.ReadCached(b, 0) {
		t.Fatal("the file is short")
	}
	for ; len(b) > 0; b = b[512:] {
		if bytes.Count(b[:512], b[:1]) != 512 {
			t.Fatal("a sector is torn")
		}
		letters += string(b[:1])
	}
	return letters
}

func TestPowerLossKeepsAnyVersionOfEachSector(t *testing.T) {
	seen, torn := map[string]bool{}, 0
	for seed := range uint64(300) {
		var outcomes [2]string
		for i := range outcomes {
			d, f := synced(t, seed, "bc")
			boot := d.Process().BootID()
			d.PowerLoss()
			if err := f.Sync(); !errors.Is(err, ErrDead) || d.Process().BootID() == boot {
				t.Fatalf("the old process got %v, or the boot id stayed", err)
			}
			outcomes[i] = sectors(t, open(t, d))
			torn += d.Faults().Torn
		}
		if seen[outcomes[0]] = true; outcomes[0] != outcomes[1] {
			t.Fatalf("seed %d gave %q", seed, outcomes)
		}
	}
	for _, want := range []string{"aaaaaaaaaaaaaaaa", "cccccccccccccccc", "aaaaaaaacccccccc", "bbbbbbbbaaaaaaaa"} {
		if !seen[want] {
			t.Errorf("never saw %s", want)
		}
	}
	if torn == 0 {
		t.Error("no page was torn")
	}
}

func TestNameIsDurableOnlyAfterSyncDir(t *testing.T) {
	seen := map[bool]bool{}
	for seed := range uint64(20) {
		d := New(seed, 512)
		check(t, open(t, d).Sync())
		d.PowerLoss()
		_, err := d.Process().Size("f")
		seen[err == nil] = true
	}
	if len(seen) != 2 {
		t.Errorf("the file was there: %v", seen)
	}
}

func TestKillKeepsTheCacheAndFreesTheLock(t *testing.T) {
	d, f := synced(t, 1, "b")
	check(t, f.Lock())
	if err := open(t, d).Lock(); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("a second lock: %v", err)
	}
	d.Kill()
	f = open(t, d)
	check(t, f.Lock())
	if got := sectors(t, f); got != "bbbbbbbbbbbbbbbb" {
		t.Errorf("read %s", got)
	}
}

func TestOnlyCopyOnWriteNeedsRoomForAnOverwrite(t *testing.T) {
	for copyOnWrite, want := range map[bool]int{false: 2 * pageSize, true: pageSize} {
		d, f := synced(t, 1, "")
		d.Fill(pageSize, copyOnWrite)
		if n, err := fill(f, 'b'); n != want || err != nil {
			t.Errorf("copy on write %v: wrote %d bytes, %v", copyOnWrite, n, err)
		}
		d.Fill(0, copyOnWrite)
		if _, err := f.Pwrite([]byte{1}, 2*pageSize); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("a new page: %v", err)
		}
		check(t, f.Punch(0, pageSize))
		_, err := f.Pwrite([]byte{1}, 2*pageSize)
		check(t, err)
	}
}

func TestFailedSyncLosesPagesThatStayInTheCache(t *testing.T) {
	lost := 0
	for seed := range uint64(20) {
		d, f := synced(t, seed, "b")
		d.Fail(1)
		if err := f.Sync(); !errors.Is(err, unix.EIO) {
			t.Fatalf("Sync: %v", err)
		}
		d.Heal()
		check(t, f.Sync())
		cached := sectors(t, f)
		if check(t, f.Evict()); cached != "bbbbbbbbbbbbbbbb" {
			t.Errorf("the cache held %s", cached)
		} else if sectors(t, f) != cached {
			lost++
		}
	}
	if lost == 0 {
		t.Error("nothing was ever lost")
	}
}
