//go:build guest

package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/host/threads"
	"github.com/iserctl/iserctl/internal/tool/bench"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// contextSwitches returns those of a process so far. It uses no tracepoint, since the
// emulator can crash when the kernel patches its scheduler for one.
func contextSwitches(b *testing.B, pid int) (total uint64) {
	tasks, err := procfs.AllThreads(pid)
	check(b, err)
	for _, thread := range tasks {
		if status, err := thread.NewStatus(); err == nil { // or it has ended
			total += status.TotalCtxtSwitches()
		}
	}
	return total
}

// countSystemCalls counts those of a process, until the returned function is called.
func countSystemCalls(b *testing.B, pid int) (stop func() uint64) {
	tracing := b.TempDir()
	check(b, unix.Mount("tracefs", tracing, "tracefs", 0, ""))
	text, err := os.ReadFile(tracing + "/events/raw_syscalls/sys_enter/id")
	check(b, unix.Unmount(tracing, 0))
	check(b, err)
	id, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	check(b, err)
	tasks, err := procfs.AllThreads(pid)
	check(b, err)
	var counters []int
	for _, thread := range tasks {
		fd, err := unix.PerfEventOpen(&unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id, Bits: unix.PerfBitInherit}, thread.PID, -1, -1, 0)
		check(b, err)
		counters = append(counters, fd)
	}
	return func() (total uint64) {
		for _, fd := range counters {
			var count [8]byte
			_, err := unix.Read(fd, count[:])
			check(b, err)
			check(b, unix.Close(fd))
			total += binary.NativeEndian.Uint64(count[:])
		}
		return total
	}
}

// BenchmarkCostOfARead counts what the rdma-core provider does for a 4 KiB read from LIO, without a front end.
func BenchmarkCostOfARead(b *testing.B) {
	threads.Fit(2, false) // as an attachment does
	image := harness.New(b).Path("lio.img")
	check(b, os.WriteFile(image, harness.Random(1, 4<<20), 0o600))
	lio := peer.StartLIO(b, peer.FileStore(b, image))
	for _, host := range []string{peer.RXE(b), peer.SIW(b)} {
		url, err := connect.ParseURL("iser://" + lio.AddPortal(host) + "/" + lio.Name + "/0")
		check(b, err)
		o := connect.Options{URL: url, InitiatorName: peer.Initiator, Provider: connect.ProviderRDMACore, PI: connect.PIAuto}
		disk, err := connect.Open(b.Context(), o, connect.Hooks{})
		check(b, err)
		for _, depth := range []int{1, 32} {
			stop, cgoBefore := countSystemCalls(b, os.Getpid()), runtime.NumCgoCall()
			result, err := bench.Run(b.Context(), disk, bench.Load{Pattern: "randread", BlockSize: 4096, Depth: depth, Queues: 1, Duration: 3 * time.Second})
			check(b, err)
			reads := float64(result.Read.IOs)
			fmt.Printf("%s, depth %d: %.1f cgo calls and %.1f system calls a read\n",
				disk.Info().Transport, depth, float64(runtime.NumCgoCall()-cgoBefore)/reads, float64(stop())/reads)
		}
		check(b, disk.Close(b.Context()))
	}
}

// BenchmarkCostOfARequest counts what an attachment does for a 4 KiB read of its kernel device, from LIO over soft RoCE.
func BenchmarkCostOfARequest(b *testing.B) {
	portal, target := lioOnRXE(b)
	for _, a := range []*harness.Attachment{attach(b, "ublk", portal, target, "--ublk"), attach(b, "nbd", portal, target)} {
		for _, l := range guestLoads[:2] {
			calls, before := countSystemCalls(b, a.PID), contextSwitches(b, a.PID)
			reads := float64(runFio(b, 1, fioJob(l.name, a.Device, l))[0].Read.IOs)
			fmt.Printf("%s, depth %d: %.1f system calls and %.1f context switches a read\n",
				a.Device, l.depth, float64(calls())/reads, (float64(contextSwitches(b, a.PID))-float64(before))/reads)
		}
	}
}
