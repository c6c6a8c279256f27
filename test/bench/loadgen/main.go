// Loadgen puts a load on what neither fio nor iserctl can drive, and prints the result as "iserctl bench --json" does.
//
//	loadgen FLAGS echo-server ADDRESS   answers one connection, and prints the address that it listens at
//	loadgen FLAGS echo ADDRESS          polls a connection to that server
//	loadgen FLAGS libiscsi URL          polls libiscsi; needs the build tag libiscsi
//	loadgen FLAGS blkio SOCKET          sleeps on a vhost-user-blk queue; needs the build tag blkio
//
// A pattern that writes destroys the disk's data.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/histogram"
	"github.com/iserctl/iserctl/internal/tool/bench"
)

// A job keeps depth requests in flight. Each has a slot, from 0, with a buffer of its own.
type job struct {
	write, random bool
	size, depth   int
	span          int64
	duration      time.Duration
}

// A queue is one way to a disk.
type queue interface {
	submit(slot int, offset int64) error
	// reap waits for at least one request, and appends the slots of those that have ended.
	reap(slots []int) ([]int, error)
}

// drivers grows with the build tags.
var drivers = map[string]func(job, string) (queue, error){"echo": dialEcho}

func main() {
	runtime.LockOSThread() // the C libraries keep state for each thread
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "loadgen:", err)
		os.Exit(1)
	}
}

func run() error {
	var j job
	pattern := flag.String("pattern", "randread", "read, write, randread or randwrite")
	flag.IntVar(&j.size, "block-size", 4096, "the `bytes` in one request")
	flag.IntVar(&j.depth, "depth", 32, "the requests in flight")
	flag.Int64Var(&j.span, "span", 256<<20, "use this many `bytes` from the start of the disk")
	flag.DurationVar(&j.duration, "duration", time.Second, "how long to run")
	linger := flag.Duration("linger", 0, "stay connected for this long after the result")
	flag.Parse()
	direction, random := strings.CutPrefix(*pattern, "rand")
	j.write, j.random = direction == "write", random
	if flag.NArg() != 2 || !j.write && direction != "read" || j.size < 1 || j.depth < 1 || j.span < int64(j.size) {
		return errors.New("give a pattern, a size within the span and a depth, then a driver and its address; see -help")
	}
	if flag.Arg(0) == "echo-server" {
		return listenForEcho(j, flag.Arg(1))
	}
	open := drivers[flag.Arg(0)]
	if open == nil {
		return fmt.Errorf("the driver %q is not built in; \"make bench\" builds them all", flag.Arg(0))
	}
	q, err := open(j, flag.Arg(1))
	if err != nil {
		return err
	}
	side, err := j.drive(q)
	if err != nil {
		return err
	}
	defer time.Sleep(*linger)
	name := map[bool]string{false: "read", true: "write"}[j.write]
	return json.NewEncoder(os.Stdout).Encode(map[string]bench.Side{name: side})
}

// drive submits each slot again as soon as it ends, until the time is up.
func (j job) drive(q queue) (side bench.Side, err error) {
	var latencies histogram.Histogram
	began, free := make([]time.Duration, j.depth), make([]int, j.depth)
	for slot := range free {
		free[slot] = slot
	}
	places, next, pending := j.span/int64(j.size), int64(0), 0
	start := time.Now()
	var now time.Duration
	for now < j.duration || pending > 0 {
		if now < j.duration {
			for _, slot := range free {
				place := next % places
				if j.random {
					place = rand.Int64N(places)
				}
				next, pending, began[slot] = next+1, pending+1, time.Since(start)
				if err := q.submit(slot, place*int64(j.size)); err != nil {
					return side, err
				}
			}
		}
		if free, err = q.reap(free[:0]); err != nil {
			return side, err
		}
		now, pending = time.Since(start), pending-len(free)
		for _, slot := range free {
			latencies.Add(now - began[slot])
		}
	}
	iops := float64(latencies.Count()) / now.Seconds()
	return bench.Side{IOs: latencies.Count(), IOPS: iops, MiBPerSec: iops * float64(j.size) / (1 << 20), Latency: histogram.Summarize(&latencies)}, nil
}
