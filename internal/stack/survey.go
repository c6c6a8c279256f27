package stack

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// loginsAtOnce is how many sessions a survey has at its portal.
const loginsAtOnce = 4

// surveyLimits is enough for one command at a time, and for REPORT LUNS of
// every LUN number. It locks little memory.
var surveyLimits = iscsi.Limits{Depth: 1, MaxTransfer: 256 << 10}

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
	s.options.Provider = s.options.providerFor(s.portal)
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
				v.problem = v.list(ctx, s.options)
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

func (v *visit) answered() bool {
	code := exit.CodeOf(v.problem)
	return code != exit.Transport && code != exit.Timeout
}

// list sets v.disks.
func (v *visit) list(ctx context.Context, o Options) error {
	ctx, cancel := context.WithTimeoutCause(ctx, OpenTimeout, errTimedOut)
	defer cancel()
	o.URL = v.url
	cfg := o.session(ThrowawayISID())
	cfg.Limits = surveyLimits
	session, err := iscsi.Login(ctx, o.dialer(v.url.Portal), cfg)
	if err != nil {
		return explain(err, o, timedOut(ctx))
	}
	addresses, err := lun.List(ctx, session)
	_ = session.Logout(ctx) // nothing was written
	for _, address := range addresses {
		disk, ok := v.url, false
		if disk.LUN, ok = address.Number(); ok {
			v.disks = append(v.disks, disk)
		} else {
			err = fmt.Errorf("skipped LUN %v, whose address has no number that a URL could hold", address)
		}
	}
	return err
}
