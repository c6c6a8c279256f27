// Command bench compares iserctl with other ways to serve a disk over NBD, under
// fio. The contenders take turns within each round, so that a machine whose speed
// drifts treats them alike, and the report gives the medians over the rounds.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A plan is what the command line asks for.
type plan struct {
	iserctl, other, parent string
	copyDir                string
	rounds                 int
	runtime                time.Duration
	loads                  []load
	contenders             []contender
	footprint, many        bool
	saved, paths           bool
}

func main() {
	p, err := parseFlags()
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = p.run(ctx)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() (p plan, err error) {
	flag.StringVar(&p.iserctl, "iserctl", "bin/iserctl", "the `binary` to measure")
	flag.StringVar(&p.other, "other", "", "the `binary` of the contender \"other\", such as an earlier release")
	flag.StringVar(&p.parent, "dir", "/dev/shm", "a tmpfs `folder` with room for three disks of 256 MiB")
	flag.IntVar(&p.rounds, "rounds", 5, "how often each contender runs each load")
	seconds := flag.Int("seconds", 3, "the length of one run")
	loadNames := flag.String("loads", names(loads), "the loads to run, or none if empty")
	contenderNames := flag.String("contenders", "pi-on,pi-off,tcp-tgt,qemu-nbd,nbdkit",
		"some of "+names(contenders)+"; the first is compared with the others")
	flag.BoolVar(&p.footprint, "footprint", true, "also measure an attachment's memory and idle CPU time")
	flag.BoolVar(&p.many, "many", true, "also measure login and list with 64 LUNs")
	flag.BoolVar(&p.saved, "saved", true, "also compare 640 saved LUNs with 64")
	flag.BoolVar(&p.paths, "paths", true, "also compare spread with failover, over two slow paths")
	flag.StringVar(&p.copyDir, "copy", os.TempDir(), "also copy a thin disk in and out, with 1 GiB of files in this `folder`, unless it is empty")
	flag.Parse()
	if flag.NArg() > 0 || p.rounds < 1 || *seconds < 1 {
		return p, errors.New("-rounds and -seconds must be at least 1, and there are no arguments; see -help")
	}
	p.runtime = time.Duration(*seconds) * time.Second
	if p.loads, err = choose(loads, *loadNames); err != nil {
		return p, fmt.Errorf("-loads: %w", err)
	}
	if p.contenders, err = choose(contenders, *contenderNames); err != nil {
		return p, fmt.Errorf("-contenders: %w", err)
	} else if p.contenders == nil {
		return p, errors.New("-contenders is empty")
	}
	return p, nil
}

func names[T fmt.Stringer](all []T) string {
	var list []string
	for _, item := range all {
		list = append(list, item.String())
	}
	return strings.Join(list, ",")
}

func choose[T fmt.Stringer](all []T, list string) (chosen []T, err error) {
	for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(all, func(item T) bool { return item.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, names(all))
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func (p plan) run(ctx context.Context) error {
	dir, err := os.MkdirTemp(p.parent, "iserctl-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &site{iserctl: p.iserctl, other: p.other, dir: dir}
	if p.loads != nil || p.paths || p.footprint {
		if err := s.makeDisks(ctx); err != nil {
			return fmt.Errorf("fill the disks: %w", err)
		}
	}
	if p.loads != nil {
		err = p.compare(ctx, s)
	}
	if err == nil && p.paths {
		err = s.paths(ctx, os.Stdout, p.rounds, p.runtime)
	}
	if err == nil && p.footprint {
		err = s.footprints(ctx, os.Stdout)
	}
	if err == nil && p.many {
		err = s.many(ctx, os.Stdout, p.rounds)
	}
	if err == nil && p.saved {
		err = s.saved(ctx, os.Stdout, p.rounds)
	}
	if err == nil && p.copyDir != "" {
		err = s.copies(ctx, os.Stdout, p.copyDir, p.rounds)
	}
	return err
}

func (p plan) compare(ctx context.Context, s *site) error {
	all, err := p.measureAll(ctx, s)
	if err != nil {
		return err
	}
	return p.report(os.Stdout, all)
}

// measureAll runs each load on each contender, in each round.
func (p plan) measureAll(ctx context.Context, s *site) (results, error) {
	all := results{}
	for round := range p.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, p.rounds)
		for _, l := range p.loads {
			for turn := range p.contenders {
				c := p.contenders[(round+turn)%len(p.contenders)] // another goes first in each round
				m, err := s.measure(ctx, c, l, p.runtime)
				if err != nil {
					return nil, fmt.Errorf("%v under %v: %w", c, l, err)
				}
				all.add(l, c, m)
			}
		}
	}
	return all, nil
}
