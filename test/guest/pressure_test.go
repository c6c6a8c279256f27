//go:build guest

package guest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// checkFlusher checks that every thread of a process has the two flags of PR_SET_IO_FLUSHER.
func checkFlusher(t *testing.T, pid int) {
	t.Helper()
	const flusher = 0x80000 | 0x100000 // PF_MEMALLOC_NOIO and PF_LOCAL_THROTTLE
	threads, err := procfs.AllThreads(pid)
	if err != nil || len(threads) < 2 {
		t.Fatalf("process %d has %d threads: %v", pid, len(threads), err)
	}
	for _, thread := range threads {
		stat, err := thread.Stat()
		check(t, err)
		if stat.Flags&flusher != flusher {
			t.Errorf("thread %d of process %d has the flags %#x, so it is no I/O flusher", thread.PID, pid, stat.Flags)
		}
	}
}

// checkSpared checks that a process is an I/O flusher, which the OOM killer leaves alone.
func checkSpared(t *testing.T, pid int) {
	t.Helper()
	checkFlusher(t, pid)
	if score := string(readFile(t, fmt.Sprintf("/proc/%d/oom_score_adj", pid))); score != "-1000\n" {
		t.Errorf("process %d has the oom_score_adj %q", pid, score)
	}
}

// smapsField returns the words of a field of the first mapping whose heading ends in suffix.
// Package procfs has neither single mappings nor what is locked.
func smapsField(t *testing.T, pid int, file, suffix, field string) []string {
	t.Helper()
	_, mapping, _ := strings.Cut(string(readFile(t, fmt.Sprintf("/proc/%d/%s", pid, file))), suffix+"\n")
	_, value, found := strings.Cut(mapping, "\n"+field+":")
	if !found {
		t.Fatalf("the %s of process %d has no %s for %s", file, pid, field, suffix)
	}
	value, _, _ = strings.Cut(value, "\n")
	return strings.Fields(value)
}

// isLocked reports whether a process has locked its first mapping of the file whose path ends in suffix.
func isLocked(t *testing.T, pid int, suffix string) bool {
	t.Helper()
	return slices.Contains(smapsField(t, pid, "smaps", suffix, "VmFlags"), "lo")
}

// checkShielded checks all that an attachment's process does against a lack of memory.
func checkShielded(t *testing.T, pid int) {
	t.Helper()
	checkSpared(t, pid)
	rollup, err := harness.Proc(t, pid).ProcSMapsRollup()
	check(t, err)
	lockedKiB, err := strconv.ParseUint(smapsField(t, pid, "smaps_rollup", "[rollup]", "Locked")[0], 10, 64)
	check(t, err)
	// Both figures count a page that is shared only in part. The kernel's own few pages cannot be locked.
	if resident, locked := rollup.Pss, lockedKiB<<10; locked < resident*9/10 {
		t.Errorf("%d of %d resident bytes are locked", locked, resident)
	}
}

// On tmpfs the tuples are mapped, and a large LUN's must be free to go to swap.
func TestGuestTargetLocksItsProgramButNotItsTuples(t *testing.T) {
	pid := harness.New(t).StartTarget(harness.Format{BlockSize: 4096, PIType: 1}, 1<<20).PID()
	checkSpared(t, pid)
	if !isLocked(t, pid, "/iserctl") {
		t.Error("the target's program is not locked")
	}
	if isLocked(t, pid, ".protection") {
		t.Error("the target's tuples are locked")
	}
}

func TestGuestSmallMemoryTakesBufferedWritesOfFourTimesItsSize(t *testing.T) { outwriteMemory(t, 4) }

func TestGuestSmallMemoryTakesTwiceItsSizeThroughUblk(t *testing.T) { outwriteMemory(t, 2, "--ublk") }

func outwriteMemory(t *testing.T, times int64, flags ...string) {
	const mib = 1 << 20
	proc, err := procfs.NewDefaultFS()
	check(t, err)
	memory, err := proc.Meminfo()
	check(t, err)
	usable := int64(*memory.MemTotalBytes)
	size := (times*usable/mib + 1) * mib
	harness.Tool(t, "mkfs.ext4", "-q", "-F", "/dev/vda")
	image := filepath.Join(mountOn(t, "/dev/vda", "ext4", ""), "disk.img")
	r := harness.New(t)
	target := r.Serve(image, harness.Format{BlockSize: 4096, PIType: 1}, "--size", strconv.FormatInt(size, 10))
	a := r.LoginDevice(target.URL, append(flags, "--pi", "require")...)

	chunk := harness.Random(1, mib)
	chunkAt := func(off int64) []byte {
		binary.BigEndian.PutUint64(chunk, uint64(off))
		return chunk
	}
	device, err := os.OpenFile(a.Device, os.O_WRONLY, 0)
	check(t, err)
	defer device.Close()
	start := time.Now()
	for off := int64(0); off < size; off += mib {
		_, err := device.Write(chunkAt(off))
		check(t, err)
	}
	check(t, device.Sync())
	t.Logf("wrote %d MiB in %v, with %d MiB of usable memory, of which the attachment has %d and the target %d",
		size/mib, time.Since(start).Round(time.Second), usable/mib,
		harness.ProcStatus(t, a.PID).VmRSS/mib, harness.ProcStatus(t, target.PID()).VmRSS/mib)
	checkShielded(t, a.PID)
	checkSpared(t, target.PID())
	if log := takeKernelLog(t); strings.Contains(log, "oom-kill") || strings.Contains(log, "allocation failure") {
		t.Errorf("memory ran out:\n%s", log)
	}

	stored, err := os.Open(image)
	check(t, err)
	defer stored.Close()
	got := make([]byte, 4096) // to read it all would take the emulated CPU long
	for off := int64(0); off < size; off += mib {
		_, err := stored.ReadAt(got, off)
		check(t, err)
		if !bytes.HasPrefix(chunkAt(off), got) {
			t.Fatalf("the LUN's file has wrong data in the MiB at %d", off)
		}
	}
}
