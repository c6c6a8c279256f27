//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// busyExt4 is a mounted file system whose files are replaced over and over, each with an fsync.
type busyExt4 struct {
	*harness.Load
	t           *testing.T
	device, dir string
	writing     sync.RWMutex // each step holds it for reading
}

func fileName(worker int) string { return fmt.Sprint("file", worker) }

// fileData is too long to travel inside a command, so the target has to fetch it.
func fileData(worker, round int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%7d %7d\n", worker, round), 2000)
}

func startBusyExt4(t *testing.T, device string) *busyExt4 {
	t.Helper()
	harness.Tool(t, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=1", device)
	dir := t.TempDir()
	check(t, syscall.Mount(device, dir, "ext4", 0, "errors=remount-ro,data_err=abort"))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return keepBusy(t, device, dir, 3)
}

// keepBusy starts the load on a file system that is mounted already.
func keepBusy(t *testing.T, device, dir string, workers int) *busyExt4 {
	t.Helper()
	takeKernelLog(t)
	fs := &busyExt4{t: t, device: device, dir: dir}
	fs.Load = harness.StartLoad(t, workers, func(worker, round int) error {
		fs.writing.RLock()
		defer fs.writing.RUnlock()
		path := filepath.Join(fs.dir, fileName(worker))
		f, err := os.Create(path + ".new")
		if err != nil {
			return err
		}
		_, err = f.Write(fileData(worker, round))
		return errors.Join(err, f.Sync(), f.Close(), os.Rename(f.Name(), path))
	})
	fs.AwaitProgress()
	return fs
}

// finish unmounts, and judges by the target's own file, with neither iserctl nor a cache in the way.
func (fs *busyExt4) finish(image string) {
	t := fs.t
	t.Helper()
	rounds, err := fs.Stop()
	check(t, err)
	check(t, syscall.Unmount(fs.dir, 0))
	fs.judge(image, rounds)
}

// judge checks the unmounted file system in image, after a load that stopped at those rounds.
func (fs *busyExt4) judge(image string, rounds []int) {
	t := fs.t
	t.Helper()
	for line := range strings.Lines(takeKernelLog(t)) {
		if strings.Contains(line, "I/O error") || strings.Contains(line, "EXT4-fs error") {
			t.Errorf("the kernel logged %s", line)
		}
	}
	harness.Tool(t, "fsck.ext4", "-n", "-f", image)
	for worker, n := range rounds {
		if got := harness.Tool(t, "debugfs", "-R", "cat /"+fileName(worker), image); got != string(fileData(worker, n-1)) {
			t.Errorf("%s does not hold its last version, %d, but %.32q", fileName(worker), n-1, got)
		}
	}
}

// betweenCommands runs fault while the device is idle, and returns once new requests are waiting.
func (fs *busyExt4) betweenCommands(fault func()) {
	t := fs.t
	t.Helper()
	func() {
		fs.writing.Lock()
		defer fs.writing.Unlock()
		dir, err := os.Open(fs.dir)
		check(t, err)
		check(t, errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()))
		fault()
	}()
	// The file "inflight" leaves out the requests that wait for a socket.
	const inProgress = 8
	harness.Await(t, "requests to wait", func() bool {
		return strings.Fields(string(readFile(t, filepath.Join("/sys/block", filepath.Base(fs.device), "stat"))))[inProgress] != "0"
	})
}

// timeToResume returns the time from the start of f until all I/O has moved on.
func (fs *busyExt4) timeToResume(f func()) time.Duration {
	fs.t.Helper()
	start := time.Now()
	f()
	fs.AwaitProgress()
	return time.Since(start)
}
