//go:build guest

package guest

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A loop is a loop device, which is detached when the test ends.
type loop struct {
	t    *testing.T
	path string
}

func attachLoop(t *testing.T, file string, args ...string) *loop {
	t.Helper()
	harness.Tool(t, "modprobe", "loop")
	l := &loop{t, strings.TrimSpace(harness.Tool(t, "losetup", append(args, "--find", "--show", file)...))}
	t.Cleanup(l.detach)
	return l
}

func (l *loop) detach() {
	if l.path != "" {
		harness.Tool(l.t, "losetup", "--detach", l.path)
	}
	l.path = ""
}

func rawImage(t *testing.T, path string, data []byte) string {
	t.Helper()
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func expectRefusal(t *testing.T, r *harness.Rig, words string, args ...string) {
	t.Helper()
	if out := r.Run(append([]string{"target", "--listen", "127.0.0.1:0"}, args...)...); out.Code == 0 || !strings.Contains(out.Stderr, words) {
		t.Errorf("%q exited %d without saying %q:\n%s", args, out.Code, words, out.Stderr)
	}
}

func TestGuestBlockDeviceIsProtectedAndKeepsItsTuplesUnderAnotherName(t *testing.T) {
	const size = 1 << 20
	r := harness.New(t)
	state, want := r.Path("luns"), harness.Random(1, 2*size)
	file := rawImage(t, r.Path("disk"), want)
	device := attachLoop(t, file, "--sizelimit", "1M")
	target := r.Serve(device.path, harness.DefaultFormat, "--state-dir", state, "--protect")
	target.AwaitLog("; 2048 tuples made")
	expectRefusal(t, r, "is in use", "--lun", device.path, "--state-dir", state)
	r.Must("target", "--lun", device.path, "--state-dir", state, "--check")

	a := r.LoginSocket(target.URL)
	client := a.Client()
	copy(want[512:], harness.Random(2, 64<<10))
	_, err := client.WriteAt(want[512:][:64<<10], 512)
	check(t, errors.Join(err, client.Flush()))
	if !bytes.Equal(readFile(t, file), want) {
		t.Error("a flush has not reached the device")
	}
	client.Close()
	a.Logout()
	target.Kill()

	// Another disk takes the name, and the first comes back larger, with a flipped bit.
	device.detach()
	other := attachLoop(t, rawImage(t, r.Path("other"), harness.Random(3, size)))
	r.Serve(other.path, harness.DefaultFormat, "--state-dir", state).AwaitLog("adopted")
	target = r.Serve(attachLoop(t, file).path, harness.DefaultFormat, "--state-dir", state, "--protect")
	target.AwaitLog("grown from 1MiB to 2MiB")
	target.AwaitLog("; 2048 tuples made")
	disk := r.LoginSocket(target.URL).Open()
	disk.Expect(0, want)
	raw, err := os.OpenFile(target.File, os.O_WRONLY, 0)
	check(t, err)
	_, err = raw.WriteAt([]byte{want[size/2] ^ 1}, size/2)
	check(t, errors.Join(err, raw.Close()))
	disk.ExpectError(syscall.EIO, size/2, 512)
}

// A loop device on tmpfs zeroes by punching a hole, and one on ramfs cannot zero at all.
func TestGuestDiscardedBlocksOfADeviceAreZerosAndItGrows(t *testing.T) {
	const size = 1 << 20
	for _, kind := range []string{"tmpfs", "ramfs"} {
		t.Run(kind, func(t *testing.T) {
			r := harness.New(t)
			dir, want := r.Path("mnt"), harness.Random(1, size)
			check(t, errors.Join(os.Mkdir(dir, 0o700), syscall.Mount(kind, dir, kind, 0, "")))
			t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
			file := rawImage(t, dir+"/disk", want)
			device := attachLoop(t, file, "--sector-size", "4096")
			target := r.Serve(device.path, harness.DefaultFormat, "--state-dir", r.Path("luns"))

			// The blocks are smaller than the sectors, and the range starts and ends inside one.
			a := r.LoginSocket(target.URL)
			client := a.Client()
			_, err := client.WriteAt(want[:size/4], 0)
			check(t, errors.Join(err, client.WriteZeroes(1536, size/2), client.Trim(3*size/4, size/8), client.Flush()))
			clear(want[1536:][:size/2])
			clear(want[3*size/4:][:size/8])
			a.Open().Expect(0, want)
			var st syscall.Stat_t
			if check(t, syscall.Stat(file, &st)); !bytes.Equal(readFile(t, file), want) || kind == "tmpfs" && st.Blocks*512 > size*7/8 {
				t.Errorf("the device has other data, or still takes %d bytes", st.Blocks*512)
			}

			check(t, os.Truncate(file, 2*size))
			harness.Tool(t, "losetup", "--set-capacity", device.path)
			target.Reload()
			target.AwaitLog("to 2MiB")
		})
	}
}

func TestGuestMappedDeviceIsKnownByItsUUIDAndHoldsTheOneBelow(t *testing.T) {
	r := harness.New(t)
	state := r.Path("luns")
	below := attachLoop(t, rawImage(t, r.Path("disk"), harness.Random(1, 64<<10)))
	harness.Tool(t, "modprobe", "dm-mod")
	harness.Tool(t, "dmsetup", "create", "vg-data", "--noudevsync", "--uuid", "LVM-abc", "--table", "0 128 linear "+below.path+" 0")
	t.Cleanup(func() { harness.Tool(t, "dmsetup", "remove", "--noudevsync", "vg-data") })
	expectRefusal(t, r, "is held by vg-data", "--lun", below.path, "--state-dir", state)
	name := strings.TrimSpace(harness.Tool(t, "dmsetup", "info", "--columns", "--noheadings", "-o", "blkdevname", "vg-data"))
	r.Serve("/dev/"+name, harness.DefaultFormat, "--state-dir", state).AwaitLog("luns/dm-LVM-abc-")
}

func TestGuestMountedOrReadOnlyDeviceIsRefused(t *testing.T) {
	r := harness.New(t)
	state := r.Path("luns")
	dir, image := smallExt4(t, r)
	mounted, _, _ := strings.Cut(harness.Tool(t, "losetup", "--associated", image), ":")
	expectRefusal(t, r, "is mounted on "+dir, "--lun", mounted, "--state-dir", state)
	expectRefusal(t, r, "is mounted on "+dir, "--lun", mounted, "--state-dir", state, "--check")

	data := harness.Random(1, 64<<10)
	locked := attachLoop(t, rawImage(t, r.Path("disk"), data), "--read-only", "--sector-size", "4096")
	expectRefusal(t, r, "serve it with --read-only", "--lun", locked.path, "--state-dir", state)
	target := &harness.Target{Process: r.Start("target", "--listen", "127.0.0.1:0", "--lun", locked.path, "--state-dir", state, "--read-only", "--protect")}
	target.AwaitLog("; 16 tuples made") // of 4096 bytes each
	target.Stop()
}
