//go:build guest

package guest

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// mountImage mounts a file through a loop device until the test ends.
func mountImage(t *testing.T, r *harness.Rig, kind, image string) (dir string) {
	t.Helper()
	dir = r.Path("mnt")
	check(t, os.Mkdir(dir, 0o700))
	harness.Tool(t, "modprobe", "-a", "loop", kind)
	harness.Tool(t, "mount", "-t", kind, "-o", "loop", image, dir)
	t.Cleanup(func() { check(t, syscall.Unmount(dir, 0)) })
	return dir
}

func smallExt4(t *testing.T, r *harness.Rig) (dir, image string) {
	t.Helper()
	image = emptyImage(t, r, 8<<20)
	harness.Tool(t, "mkfs.ext4", "-q", "-b", "4096", image)
	return mountImage(t, r, "ext4", image), image
}

// fillUp takes all the room of a file system but so many bytes.
func fillUp(t *testing.T, dir string, room int64) {
	t.Helper()
	spare, err := os.CreateTemp(dir, "spare")
	check(t, err)
	defer spare.Close()
	filler, err := os.CreateTemp(dir, "filler")
	check(t, err)
	defer filler.Close()
	if room > 0 {
		check(t, unix.Fallocate(int(spare.Fd()), 0, 0, room))
	}
	for off, step := int64(0), int64(8<<20); step >= 4096; {
		if err := unix.Fallocate(int(filler.Fd()), 0, off, step); errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else {
			check(t, err)
			off += step
		}
	}
	check(t, errors.Join(spare.Truncate(0), unix.Syncfs(int(spare.Fd()))))
}

func TestGuestFullBtrfsCostsNoBlockAndADiscardMakesRoom(t *testing.T) {
	const size, chunk = 1 << 20, 64 << 10
	r := harness.New(t)
	image := emptyImage(t, r, 64<<20)
	harness.Tool(t, "mkfs.btrfs", "-q", "-m", "single", image)
	dir := mountImage(t, r, "btrfs", image)
	target := r.Serve(filepath.Join(dir, "disk.img"), harness.DefaultFormat, "--size", strconv.Itoa(size))
	attachment := r.LoginSocket(target.URL)
	client := attachment.Client()
	old, fresh := harness.Random(1, size), harness.Random(2, size)
	_, err := client.WriteAt(old, 0)
	check(t, errors.Join(err, client.Flush()))
	expectOldOrNew := func() {
		t.Helper()
		got := make([]byte, size)
		_, err := client.ReadAt(got, 0)
		check(t, err)
		for off := 0; off < size; off += 512 {
			if b := got[off : off+512]; !bytes.Equal(b, old[off:off+512]) && !bytes.Equal(b, fresh[off:off+512]) {
				t.Fatalf("the block at %d is neither old nor new", off)
			}
		}
	}

	// The room runs out at another step of the write each time.
	refused := 0
	for page := range int64(4) {
		fillUp(t, dir, chunk+page*4096)
		off := 4 * chunk * page
		if _, err := client.WriteAt(fresh[off:off+chunk], off); errors.Is(err, syscall.ENOSPC) {
			refused++
		} else {
			check(t, err)
		}
		expectOldOrNew()
		if page < 3 {
			fillers, _ := filepath.Glob(filepath.Join(dir, "filler*"))
			check(t, errors.Join(os.Remove(fillers[0]), client.Flush()))
			unix.Sync()
		}
	}
	if refused == 0 {
		t.Error("the file system was never full")
	}

	fillUp(t, dir, 0)
	client.Close()
	attachment.Logout()
	target.Kill()
	client = r.LoginSocket(r.Serve(target.File, target.Format).URL).Client()
	expectOldOrNew()
	check(t, client.Trim(0, size))
	_, err = client.WriteAt(fresh[:chunk], 0)
	check(t, errors.Join(err, client.Flush()))
}

func TestGuestFrozenFileSystemStopsOnlyItsOwnLUN(t *testing.T) {
	r := harness.New(t)
	r.Env = append(r.Env, "GOMAXPROCS=1")
	dir, _ := smallExt4(t, r)
	target := r.Serve(filepath.Join(dir, "disk.img"), harness.DefaultFormat, "--size", "1MiB", "--lun", r.Path("other.img"))
	frozen, other := r.LoginSocket(target.URL).Client(), r.LoginSocket(strings.TrimSuffix(target.URL, "0")+"1").Open()
	data := harness.Random(1, 4096)
	_, err := frozen.WriteAt(data, 0) // so that the next needs no mark
	check(t, err)

	harness.Tool(t, "fsfreeze", "--freeze", dir)
	written := make(chan error, 1)
	func() {
		defer harness.Tool(t, "fsfreeze", "--unfreeze", dir)
		go func() {
			_, err := frozen.WriteAt(data, 0)
			written <- err
		}()
		harness.Await(t, "a thread to wait for the file system", func() bool {
			for _, p := range harness.AllProcs(t) {
				threads, _ := procfs.AllThreads(p.PID) // the process may have ended
				for _, thread := range threads {
					if wait, _ := thread.Wchan(); strings.Contains(wait, "percpu_rwsem_wait") {
						return true
					}
				}
			}
			return false
		})
		other.Write(0, data)
		other.Expect(0, data)
	}()
	check(t, <-written)
}

// A copy of the device under a mounted file system is what a power loss would leave.
func TestGuestPowerLossBetweenBlocksAndTuplesCostsNoBlock(t *testing.T) {
	for _, reached := range []string{"", ".protection"} {
		r := harness.New(t)
		dir, image := smallExt4(t, r)
		target := r.Serve(filepath.Join(dir, "disk.img"), harness.DefaultFormat, "--size", "1MiB")
		client := r.LoginSocket(target.URL).Client()
		old, fresh := harness.Random(1, 64<<10), harness.Random(2, 64<<10)
		_, err := client.WriteAt(old, 0)
		check(t, errors.Join(err, client.Flush()))
		_, err = client.WriteAt(fresh, 0)
		check(t, err)
		f, err := os.Open(target.File + reached)
		check(t, err)
		check(t, errors.Join(unix.Fdatasync(int(f.Fd())), f.Close()))
		copied := r.Path("copy.img")
		check(t, os.WriteFile(copied, readFile(t, image), 0o600))

		file := filepath.Join(mountImage(t, r, "ext4", copied), "disk.img")
		want := readFile(t, file)[:len(old)]
		if !bytes.Equal(want, old) && !bytes.Equal(want, fresh) {
			t.Fatal("the copy has neither the old nor the new blocks")
		}
		r.LoginSocket(r.Serve(file, target.Format, "--name", target.Name()+"-copy").URL).Open().Expect(0, want)
	}
}
