//go:build guest

package ublk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/poll"
)

func TestGuestSteadyPathDoesNotAllocate(t *testing.T)       { steadyPath(t, false) }
func TestGuestLinux7SteadyPathDoesNotAllocate(t *testing.T) { steadyPath(t, true) }

// A goroutine and a timer would allocate too.
func steadyPath(t *testing.T, tuples bool) {
	disk := newTestDisk(t, 1<<20)
	fd, buf := newRig(t, disk, 2).start(), aligned(t, 8192)
	const rounds = 100
	if allocs := testing.AllocsPerRun(rounds, func() {
		_, err := unix.Pread(fd, buf, 0)
		must(t, err)
		must(t, pwrite(fd, buf, 0))
		must(t, unix.Fsync(fd))
	}); allocs != 0 {
		t.Errorf("a read, a write and a flush make %v allocations", allocs)
	}
	disk.mu.Lock()
	defer disk.mu.Unlock()
	if (disk.withTuples >= 2*rounds) != tuples {
		t.Errorf("%d requests had tuples", disk.withTuples)
	}
}

func TestGuestKernelHasTheGeometry(t *testing.T)       { kernelHasTheGeometry(t) }
func TestGuestLinux7KernelHasTheGeometry(t *testing.T) { kernelHasTheGeometry(t) }

func kernelHasTheGeometry(t *testing.T) {
	disk := newTestDisk(t, 1<<20)
	g := &disk.geometry
	g.PhysicalBlockSize, g.OptimalGranularity, g.OptimalTransfer, g.TrimGranularity = 4096, 16<<10, 256<<10, 64<<10
	r := newRig(t, disk, 1)
	fd := r.start()
	for name, want := range map[string]any{
		"logical_block_size": 512, "physical_block_size": 4096, "minimum_io_size": 16 << 10, "optimal_io_size": 256 << 10,
		"discard_granularity": 64 << 10, "rotational": 0, "write_cache": "write back", "fua": 1,
	} {
		if got, err := os.ReadFile(r.sysfs("queue/" + name)); string(got) != fmt.Sprintln(want) {
			t.Errorf("%s is %q, want %v (%v)", name, got, want, err)
		}
	}

	seen := make(chan block.Request, 10)
	disk.setJudge(func(r *block.Request) error {
		if r.Op != block.OpRead { // the partition scan may be late
			seen <- *r
		}
		return nil
	})
	must(t, unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, 0, 4096))
	must(t, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096))
	_, err := unix.Pwritev2(fd, [][]byte{aligned(t, 4096)}, 0, unix.RWF_DSYNC)
	must(t, err)
	for _, want := range []block.Request{{Op: block.OpWriteZeroes, NoHole: true}, {Op: block.OpWriteZeroes}, {Op: block.OpWrite, FUA: true}} {
		if got := <-seen; got.Op != want.Op || got.NoHole != want.NoHole || got.FUA != want.FUA {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestGuestErrorsReachTheCallerAsTheirKind(t *testing.T) {
	disk := newTestDisk(t, 1<<20)
	fd := newRig(t, disk, 1).start()
	for kind, want := range map[error]unix.Errno{
		block.ErrProtection: unix.EILSEQ, block.ErrNoSpace: unix.ENOSPC, block.ErrReservation: unix.EBADE, block.ErrMedium: unix.ENODATA,
		block.ErrTransport: unix.ENOLINK, block.ErrReadOnly: unix.EREMOTEIO, block.ErrInvalid: unix.EINVAL, block.ErrShutdown: unix.EIO,
	} {
		disk.setJudge(func(*block.Request) error { return fmt.Errorf("write: %w", kind) })
		if err := pwrite(fd, aligned(t, 512), 0); !errors.Is(err, want) {
			t.Errorf("%q gives %v, want %v", kind, err, want)
		}
	}
}

func TestGuestQueuesShareMemoryForOneRequest(t *testing.T) {
	const size, writers = 64 << 10, 16
	disk := newTestDisk(t, size)
	r := newRig(t, disk, 2)
	fd := r.start()
	must(t, os.WriteFile(r.sysfs("queue/max_sectors_kb"), []byte("64"), 0))
	// While a stranger has the memory, what needs none still completes.
	held, err := disk.Borrow(t.Context(), size)
	must(t, err)
	var results []<-chan error
	for i := range writers {
		buf := aligned(t, 4*size)
		copy(buf, bytes.Repeat([]byte{byte(i + 1)}, len(buf)))
		results = append(results, later(func() error { return pwrite(fd, buf, int64(i*len(buf))) }))
	}
	if !poll.Until(t.Context(), time.Minute, func() bool {
		inflight, _ := os.ReadFile(r.sysfs("inflight"))
		return strings.HasSuffix(string(inflight), fmt.Sprintln("", 4*writers))
	}) {
		t.Error("the writes did not all arrive")
	}
	must(t, unix.Fsync(fd))
	disk.Return(held)
	for i, result := range results {
		must(t, <-result)
		if got := disk.data[i*4*size:][:4*size]; bytes.Count(got, []byte{byte(i + 1)}) != len(got) {
			t.Errorf("write %d has wrong data", i)
		}
	}
}

func TestGuestDrainAnswersAFlushOrLeavesItToTheSuccessor(t *testing.T) {
	disk := newTestDisk(t, 1<<20)
	r := newRig(t, disk, 1)
	fd := r.start()
	for i, tc := range []struct {
		outcome, want error
		missed        bool
	}{{block.ErrWritesLost, unix.EIO, false}, {block.ErrTransport, nil, true}} {
		begun, result := disk.stall()
		flushed := later(func() error { return unix.Fsync(fd) })
		<-begun
		r.server.setMode(draining)
		written := later(func() error { return pwrite(fd, aligned(t, 512), 0) })
		result <- tc.outcome
		r.Drain(t.Context())
		r.Close()
		r.takeOver()
		if err := <-flushed; !errors.Is(err, tc.want) || disk.departures[i].MissedFlush != tc.missed {
			t.Errorf("after %q, the flush gives %v, and the departure is %+v", tc.outcome, err, disk.departures[i])
		}
		must(t, <-written)
	}
}

// Linux 6.12 resets the queues in cmdStartRecovery, and needs each to be fetched before the next.
func TestGuestTakeoverFollowsOneThatDiedHalfway(t *testing.T) {
	r := newRig(t, newTestDisk(t, 1<<20), 2)
	fd := r.start()
	for fetched := range uint16(3) {
		r.Close()
		written := later(func() error { return pwrite(fd, aligned(t, 512), 0) })
		must(t, withControl(func(c *control) (err error) {
			poll.Until(t.Context(), time.Minute, func() bool {
				err = c.tell(cmdStartRecovery, r.info.Number, 0)
				return !errors.Is(err, unix.EBUSY)
			})
			return err
		}))
		char, err := r.openChar(t.Context())
		must(t, err)
		for id := range fetched {
			_, err := fetchAndEnd(char, id, depth)
			must(t, err)
		}
		must(t, char.Close())
		time.Sleep(cancelTime) // as the next login takes
		r.takeOver()
		must(t, <-written)
	}
}

// Linux 6.12 reads the partition table before cmdStart returns.
func TestGuestStartGivesUpDuringThePartitionScan(t *testing.T) {
	disk := newTestDisk(t, 1<<20)
	ctx, cancel := context.WithCancel(t.Context())
	over := make(chan struct{})
	defer close(over)
	disk.setJudge(func(r *block.Request) error {
		if _, isKernel := r.Owner.(*queue); isKernel {
			cancel()
			<-over
		}
		return nil
	})
	if err := newRig(t, disk, 1).Start(ctx, disk); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestGuestDeviceThatAnotherProgramStopsIsLost(t *testing.T)       { stoppedByAnother(t) }
func TestGuestLinux7DeviceThatAnotherProgramStopsIsLost(t *testing.T) { stoppedByAnother(t) }

func stoppedByAnother(t *testing.T) {
	r := newRig(t, newTestDisk(t, 1<<20), 2)
	r.start()
	must(t, withControl(func(c *control) error { return c.tell(cmdStop, r.info.Number, 0) }))
	if err := r.Wait(); err == nil || !strings.Contains(err.Error(), "another program") {
		t.Errorf("got %v", err)
	}
	if _, err := Find(t.Name()); !errors.Is(err, ErrNoDevice) {
		t.Errorf("Find gives %v", err)
	}
}
