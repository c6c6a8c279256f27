package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

// queues reports the CPU time of an I/O with 1, 2 and 4 queues. It needs no more cores than two: if
// the queues shared something, or one had to look after the others, that time would grow with their number.
func queues(ctx context.Context, p plan, s *site) error {
	p.runtime = cmp.Or(p.runtime, time.Second)
	p.contenders = []contender{withQueues(1), withQueues(2), withQueues(4)}
	if p.loads = slices.DeleteFunc(slices.Clone(p.loads), func(l load) bool { return l.depth == 1 }); len(p.loads) == 0 {
		fmt.Println("\nThe part \"queues\" is left out: at depth 1 it would measure wake-ups.")
		return nil
	}
	all, err := p.measureAll(ctx, s)
	if err != nil {
		return err
	}
	return p.reportQueues(os.Stdout, all)
}

func (p plan) reportQueues(out io.Writer, all results) error {
	fmt.Fprintf(out, "\nCPU time per I/O through vhost-user-blk, over iSER with PI; medians of %d; %d cores of %s\n", p.rounds, runtime.NumCPU(), cpuModel())
	fmt.Fprintln(out, "Each queue has its own session, and the load's depth.")
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "load\tqueues\tIOPS\tattachment, µs\tagainst 1\ttarget, µs\tagainst 1")
	for _, l := range p.loads {
		for _, c := range p.contenders {
			fmt.Fprintf(w, "%v\t%v\t%.0f", l, c, median(all.sorted(l, c, iops)))
			for _, figure := range []func(measurement) float64{
				func(m measurement) float64 { return m.cpuPerIO },
				func(m measurement) float64 { return m.targetCPUPerIO },
			} {
				cost := median(all.sorted(l, c, figure))
				fmt.Fprintf(w, "\t%.2f\t%.2f", cost, cost/median(all.sorted(l, p.contenders[0], figure)))
			}
			fmt.Fprintln(w)
		}
	}
	return w.Flush()
}

func withQueues(n int) contender {
	return contender{name: strconv.Itoa(n), run: func(ctx context.Context, s *site, l load, length time.Duration) (m measurement, err error) {
		target, url, err := s.startLUN(ctx, "iser")
		if err != nil {
			return m, err
		}
		attachment, err := s.serve(ctx, s.iserctl, "login", url, "--pi", "require", "--queues", strconv.Itoa(n), "--vhost-blk", s.socket(), "--foreground")
		if err != nil {
			return m, err
		}
		var over atomic.Bool
		guest, err := vhostclient.DialLoad(s.socket(), l.onQueues(n, &over))
		if err != nil {
			return m, err
		}
		defer guest.Close()
		run := func(length time.Duration) (int, error) {
			over.Store(false)
			defer time.AfterFunc(length, func() { over.Store(true) }).Stop()
			return guest.Run()
		}
		// Each queue first touches its buffers, and the write limit of its session grows.
		if _, err := run(length / 4); err != nil {
			return m, err
		}
		watchNear, err1 := watchUsage(attachment.Process.Pid, residentMiB)
		watchFar, err2 := watchUsage(target.Process.Pid, residentMiB)
		if err := errors.Join(err1, err2); err != nil {
			return m, err
		}
		start := time.Now()
		done, err := run(length)
		m.ios, m.iops = float64(done), float64(done)/time.Since(start).Seconds()
		near, err1 := watchNear()
		far, err2 := watchFar()
		m.cpuPerIO, m.targetCPUPerIO = near.cpu.Seconds()*1e6/m.ios, far.cpu.Seconds()*1e6/m.ios
		return m, errors.Join(err, err1, err2)
	}}
}

// onQueues is l on each of n queues, until over is set. Sequential ones start evenly apart.
func (l load) onQueues(n int, over *atomic.Bool) vhostclient.Load {
	places, random, write := diskSize/l.size, strings.HasPrefix(l.pattern, "rand"), strings.HasSuffix(l.pattern, "write")
	return vhostclient.Load{Queues: n, Depth: l.depth, Size: l.size, Next: func(queue, _, before int) (uint64, bool, bool) {
		at := (queue*places/n + before) % places
		if random {
			at = rand.IntN(places)
		}
		return uint64(at * l.size / 512), write, !over.Load()
	}}
}
