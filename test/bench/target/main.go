// Command target compares the targets of two iserctl binaries on a real file
// system, under random writes with flushes. They take turns on the same files and
// behind the same initiator, so that a machine whose speed drifts treats them alike.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
)

// A plan is what the command line asks for.
type plan struct {
	iserctl, other, parent, size string
	rounds, seconds, flush       int
	fill                         bool
}

func main() {
	var p plan
	flag.StringVar(&p.iserctl, "iserctl", "bin/iserctl", "the `binary` to measure, which is also the initiator")
	flag.StringVar(&p.other, "other", "", "the `binary` to compare it with")
	flag.StringVar(&p.parent, "dir", "/var/tmp", "a `folder` on the file system to use, with room for the LUN")
	flag.StringVar(&p.size, "size", "16GiB", "the `size` of the LUN")
	flag.IntVar(&p.rounds, "rounds", 15, "how many turns each binary gets")
	flag.IntVar(&p.seconds, "seconds", 3, "the length of one turn")
	flag.IntVar(&p.flush, "flush", 64, "the writes between two flushes, or 0 for no flush")
	flag.BoolVar(&p.fill, "fill", true, "write the whole LUN first, so that no turn allocates")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := p.run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (p plan) run(ctx context.Context) error {
	if p.other == "" || flag.NArg() > 0 || p.rounds < 1 || p.seconds < 1 || p.flush < 0 {
		return errors.New("give -other, no arguments, and -rounds and -seconds of at least 1; see -help")
	}
	dir, err := os.MkdirTemp(p.parent, "iserctl-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if p.fill {
		if _, err := p.turn(ctx, dir, p.other, "--rw=write", "--bs=1m", "--iodepth=8", "--end_fsync=1"); err != nil {
			return fmt.Errorf("fill the LUN: %w", err)
		}
	}
	fmt.Printf("4 KiB random writes at depth 32, a flush every %d, on %s in %s\n", p.flush, p.size, p.parent)
	binaries := [2]string{p.iserctl, p.other}
	var rates [2][]float64
	var ratios []float64
	for round := range p.rounds {
		for turn := range binaries {
			i := (round + turn) % 2 // the other goes first in each round
			rate, err := p.turn(ctx, dir, binaries[i], "--rw=randwrite", "--bs=4k", "--iodepth=32", "--norandommap",
				"--randseed="+strconv.Itoa(1+2*round+turn), "--fsync="+strconv.Itoa(p.flush),
				"--time_based", "--runtime="+strconv.Itoa(p.seconds))
			if err != nil {
				return fmt.Errorf("%s: %w", binaries[i], err)
			}
			rates[i] = append(rates[i], rate)
		}
		ratios = append(ratios, rates[0][round]/rates[1][round])
		fmt.Printf("round %d: %.0f and %.0f IOPS\n", round+1, rates[0][round], rates[1][round])
	}
	for i, binary := range binaries {
		summarize(binary+", IOPS", "%.0f", rates[i])
	}
	summarize("the first to the second, by round", "%.2f", ratios)
	return nil
}

func summarize(name, verb string, values []float64) {
	slices.Sort(values)
	n := len(values)
	fmt.Printf("%s: median "+verb+", from "+verb+" to "+verb+"\n", name, (values[(n-1)/2]+values[n/2])/2, values[0], values[n-1])
}
