package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"
)

// A turn runs one load on processes that it starts afresh, so that no run inherits another's state.
type turn func(context.Context, *site, load, time.Duration) (measurement, error)

// A contender is one way to a disk.
type contender struct {
	name, about string
	run         turn
	ours        bool                  // it has a twin under -other
	extra       bool                  // it runs only when named
	lacks       func(programs) string // why it cannot run, or ""
}

func (c contender) String() string { return c.name }

// A pair names two contenders to compare: ours, and then the peer.
type pair [2]string

// A group is contenders that take turns under the same loads.
type group struct {
	title, method string
	runtime       time.Duration
	contenders    []contender
	pairs         []pair
}

func (g group) run(ctx context.Context, p plan, s *site) error {
	g, leftOut := g.narrow(p)
	for _, line := range leftOut {
		fmt.Printf("\n%s\n", line)
	}
	if g.contenders == nil {
		return nil
	}
	p.contenders, p.runtime = g.contenders, cmp.Or(p.runtime, g.runtime)
	fmt.Fprintln(os.Stderr, g.title)
	all, err := p.measureAll(ctx, s)
	if err != nil {
		return err
	}
	return p.report(os.Stdout, g, all)
}

// narrow returns the group as p wants it, and a line for each contender that cannot take part.
func (g group) narrow(p plan) (_ group, leftOut []string) {
	var chosen []contender
	admit := func(c contender, with programs) {
		if c.lacks != nil {
			if reason := c.lacks(with); reason != "" {
				leftOut = append(leftOut, fmt.Sprintf("%v is left out: %s.", c, reason))
				return
			}
		}
		chosen = append(chosen, c)
	}
	pairs := slices.Clone(g.pairs)
	for _, c := range g.contenders {
		if p.contenders == nil && c.extra || p.contenders != nil && !has(p.contenders, c.name) {
			continue
		}
		admit(c, p.programs)
		if c.ours && p.other != "" {
			with, twin := p.programs, c.with(p.other)
			with.iserctl = p.other
			admit(twin, with)
			pairs = append(pairs, pair{c.name, twin.name})
		}
	}
	g.contenders = chosen
	g.pairs = slices.DeleteFunc(pairs, func(two pair) bool { return !has(chosen, two[0]) || !has(chosen, two[1]) })
	for _, c := range chosen {
		if first := chosen[0].name; c.name != first && !slices.ContainsFunc(g.pairs, func(two pair) bool { return slices.Contains(two[:], c.name) }) {
			g.pairs = append(g.pairs, pair{first, c.name})
		}
	}
	return g, leftOut
}

func has(list []contender, name string) bool {
	return slices.ContainsFunc(list, func(c contender) bool { return c.name == name })
}

// with returns c's twin, which has another binary at both ends.
func (c contender) with(binary string) contender {
	return contender{name: c.name + "@other", about: c.name + " with " + binary + " at both ends", lacks: c.lacks,
		run: func(ctx context.Context, s *site, l load, runtime time.Duration) (measurement, error) {
			defer func(ours string) { s.iserctl = ours }(s.iserctl)
			s.iserctl = binary
			return c.run(ctx, s, l, runtime)
		}}
}

// needsFlag keeps an earlier release out of the turns that it cannot take.
func needsFlag(command, flag string) func(programs) string {
	return func(with programs) string {
		if help, err := exec.Command(with.iserctl, command, "--help").Output(); err == nil && !bytes.Contains(help, []byte(flag+" ")) {
			return fmt.Sprintf("%s has no \"%s %s\"", with.iserctl, command, flag)
		}
		return ""
	}
}

// measureAll runs each load on each contender, in each round.
func (p plan) measureAll(ctx context.Context, s *site) (results, error) {
	all := results{}
	for round := range p.rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, p.rounds)
		for _, l := range p.loads {
			for turn := range p.contenders {
				c := p.contenders[(round+turn)%len(p.contenders)] // another goes first in each round
				m, err := c.run(ctx, s, l, p.runtime)
				if s.stopAll(&err); err != nil {
					return nil, fmt.Errorf("%v under %v: %w", c, l, err)
				}
				all.add(l, c, m)
			}
		}
	}
	return all, nil
}
