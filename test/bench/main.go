// Command bench compares iserctl with its peers: without a front end, over vhost-user-blk and over NBD.
// The contenders take turns within each round, so that a machine whose speed
// drifts treats them alike, and the report gives the medians over the rounds.
package main

import (
	"cmp"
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
	programs
	other           string
	parent, copyDir string
	rounds          int
	runtime         time.Duration // 0 leaves it to the group
	parts           []part
	loads           []load
	contenders      []contender // nil leaves them to the group
}

// A part of the benchmark prints a report of its own.
type part struct {
	name string
	run  func(context.Context, plan, *site) error
}

func (p part) String() string { return p.name }

var parts = []part{
	{"direct", direct.run},
	{"vhost", overVhost.run},
	{"nbd", overNBD.run},
	{"queues", queues},
	{"footprint", func(ctx context.Context, _ plan, s *site) error { return s.footprints(ctx, os.Stdout) }},
	{"paths", func(ctx context.Context, p plan, s *site) error {
		return s.paths(ctx, os.Stdout, p.rounds, cmp.Or(p.runtime, overNBD.runtime))
	}},
	{"many", func(ctx context.Context, p plan, s *site) error { return s.many(ctx, os.Stdout, p.rounds) }},
	{"saved", func(ctx context.Context, p plan, s *site) error { return s.saved(ctx, os.Stdout, p.rounds) }},
	{"copy", func(ctx context.Context, p plan, s *site) error { return s.copies(ctx, os.Stdout, p.copyDir, p.rounds) }},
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
	contenders := slices.Concat(direct.contenders, overVhost.contenders, overNBD.contenders)
	flag.StringVar(&p.iserctl, "iserctl", "bin/iserctl", "the `binary` to measure")
	flag.StringVar(&p.other, "other", "", "also run each of our contenders with this `binary` at both ends, such as an earlier release")
	flag.StringVar(&p.loadgen, "loadgen", "bin/loadgen", "the `binary` of test/bench/loadgen")
	flag.StringVar(&p.bdevperf, "bdevperf", "", "the `binary` of SPDK's bdevperf, with its iSCSI initiator")
	flag.StringVar(&p.parent, "dir", "/dev/shm", "a tmpfs `folder` with room for three disks of 256 MiB")
	flag.StringVar(&p.copyDir, "copy-dir", os.TempDir(), "a `folder` on a disk, with room for the 1 GiB of the part \"copy\"")
	flag.IntVar(&p.rounds, "rounds", 5, "how often each contender runs each load")
	seconds := flag.Int("seconds", 0, "the length of one run; by default 3 over NBD, 1 for the queues, and else 2")
	partNames := flag.String("parts", "direct,vhost,nbd,queues,footprint", "some of "+names(parts))
	loadNames := flag.String("loads", names(loads), "the loads to run")
	contenderNames := flag.String("contenders", "", "run only these, of "+names(contenders))
	flag.Parse()
	if flag.NArg() > 0 || p.rounds < 1 || *seconds < 0 {
		return p, errors.New("-rounds and -seconds must be at least 1, and there are no arguments; see -help")
	}
	p.runtime = time.Duration(*seconds) * time.Second
	if p.parts, err = choose(parts, *partNames); err != nil {
		return p, fmt.Errorf("-parts: %w", err)
	}
	if p.loads, err = choose(loads, *loadNames); err != nil {
		return p, fmt.Errorf("-loads: %w", err)
	}
	if p.contenders, err = choose(contenders, *contenderNames); err != nil {
		return p, fmt.Errorf("-contenders: %w", err)
	}
	if p.parts == nil || p.loads == nil {
		return p, errors.New("-parts and -loads must not be empty")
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
	s := &site{programs: p.programs, dir: dir}
	if err := s.makeDisks(ctx); err != nil {
		return fmt.Errorf("fill the disks: %w", err)
	}
	for _, part := range p.parts {
		if err := part.run(ctx, p, s); err != nil {
			return fmt.Errorf("%v: %w", part, err)
		}
	}
	return nil
}
