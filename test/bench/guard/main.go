//go:build isal

// Guard times packages pi and wirebuf against ISA-L, and checks that the two agree. It needs
// cgo and ISA-L's headers (libisal-dev on Debian):
//
//	go run -tags isal ./test/bench/guard
//
// The contenders take turns on one thread and are timed by its CPU clock, so a
// busy machine slows both alike. A ratio above 1 means that pi is faster.
package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	rounds      = 41
	sampleBytes = 64 << 20 // some milliseconds of work
)

func main() {
	runtime.LockOSThread()
	fmt.Printf("%-28s %9s %12s %6s  %s\n", fmt.Sprintf("median of %d rounds", rounds), "pi GiB/s", "ISA-L GiB/s", "ratio", "quartiles")
	for _, c := range contests() {
		ours, isal, ratios := race(c)
		if !c.agree() {
			fmt.Fprintf(os.Stderr, "guard: %s: pi and ISA-L give different answers\n", c.name)
			os.Exit(1)
		}
		fmt.Printf("%-28s %9.1f %12.1f %6.2f  %.2f to %.2f\n", c.name,
			ours[rounds/2], isal[rounds/2], ratios[rounds/2], ratios[rounds/4], ratios[rounds*3/4])
	}
}

// race returns the speeds and the ratio of each round, all sorted.
func race(c contest) (ours, isal, ratios []float64) {
	for round := range rounds {
		var a, b float64
		if round%2 == 0 {
			a, b = speed(c.ours, c.bytes), speed(c.isal, c.bytes)
		} else {
			b, a = speed(c.isal, c.bytes), speed(c.ours, c.bytes)
		}
		ours, isal, ratios = append(ours, a), append(isal, b), append(ratios, a/b)
	}
	slices.Sort(ours)
	slices.Sort(isal)
	slices.Sort(ratios)
	return ours, isal, ratios
}

// speed returns the GiB/s of one sample of a job of that many bytes.
func speed(job func(times int), bytes int) float64 {
	job(1) // warms the caches
	start := threadSeconds()
	job(sampleBytes / bytes)
	return float64(sampleBytes) / (1 << 30) / (threadSeconds() - start)
}

func threadSeconds() float64 {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts); err != nil {
		fmt.Fprintln(os.Stderr, "guard: read the thread's CPU clock:", err)
		os.Exit(1)
	}
	return float64(ts.Nano()) / 1e9
}
