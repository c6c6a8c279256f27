package connect

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// loginsAtOnce is how many sessions a survey has at its portal.
const loginsAtOnce = 4

// visit is a look at one target through one portal.
type visit struct {
	url     URL
	disks   []URL
	problem error
}

// survey is the visits to one portal.
type survey struct {
	options  Options
	portal   string
	visits   []*visit
	problems []error
}

// run makes the visits, and fails only if ctx ends. A portal that answers none
// of the first few is given up, or each of its targets would cost a timeout.
func (s *survey) run(ctx context.Context) error {
	s.options.Provider = s.options.providerFor(ctx, s.visits[0].url)
	first := s.visits[:min(len(s.visits), loginsAtOnce)]
	if err := s.visitAll(ctx, first); err != nil {
		return err
	}
	if !slices.ContainsFunc(first, (*visit).answered) {
		s.problems = []error{fmt.Errorf("skipped the portal %s, which lists %d of the targets: %w", s.portal, len(s.visits), first[0].problem)}
		return nil
	}
	err := s.visitAll(ctx, s.visits[len(first):])
	for _, v := range s.visits {
		if v.problem != nil {
			s.problems = append(s.problems, fmt.Errorf("%q at %s: %w", v.url.Target, s.portal, v.problem))
		}
	}
	return err
}

func (s *survey) visitAll(ctx context.Context, visits []*visit) error {
	var group errgroup.Group
	group.SetLimit(loginsAtOnce)
	for _, v := range visits {
		group.Go(func() error {
			if ctx.Err() == nil {
				o := s.options
				o.URL = v.url
				v.disks, v.problem = o.Disks(ctx)
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (v *visit) answered() bool {
	kind := KindOf(v.problem)
	return kind != Unreachable && kind != TimedOut
}
