package connect

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/portal"
	"github.com/iserctl/iserctl/iscsi"
)

// portalsAtOnce is how many portals are surveyed side by side, so that the
// waits for dead ones overlap.
const portalsAtOnce = 16

// Discovery says which portal to ask for its disks, and how.
type Discovery struct {
	// Options has the portal's URL. Its credentials are those for the targets.
	Options
	// With one of these, the discovery session does not use those credentials.
	SessionCHAPFile string
	NoSessionAuth   bool

	sessionURL URL // Options.URL with the credentials of the discovery session
}

// Resolve is like Options.Resolve, but leaves the provider to be chosen for each portal.
func (d *Discovery) Resolve(spare Secrets) (warnings []error, err error) {
	switch {
	case d.URL.Target != "" || d.URL.Serial != "":
		return nil, errorf(BadInput, "the URL names a LUN; give only its portal, as in %s://%s", d.URL.Scheme, d.URL.Portal)
	case d.SessionCHAPFile != "" && d.NoSessionAuth:
		return nil, errorf(BadInput, "give %s or %s, not both", termCHAPFile, termNoAuth)
	}
	if warnings, err = d.resolveConnection(spare); err != nil {
		return nil, err
	}
	if d.sessionURL = d.URL; d.SessionCHAPFile != "" || d.NoSessionAuth {
		d.sessionURL.CHAP, d.sessionURL.TargetCHAP = chap.Credentials{}, chap.Credentials{}
	}
	if d.SessionCHAPFile == "" {
		return warnings, nil
	}
	var exposed []string
	d.sessionURL, exposed, err = d.sessionURL.withFile(d.SessionCHAPFile)
	return slices.Concat(warnings, asErrors(exposed), asErrors(d.sessionURL.secretWarnings())), err
}

// Discover asks the portal for its targets, and each of those for its disks, on
// sessions that disturb no attachment. The disks come in the portal's order.
// It carries on past a portal or a target that fails, and returns those failures as problems.
func (d *Discovery) Discover(ctx context.Context) (disks []URL, problems []error, err error) {
	targets, err := d.sendTargets(ctx)
	if err != nil {
		return nil, nil, err
	}
	visits, problems := d.plan(targets)
	surveys := map[string]*survey{}
	var inOrder []*survey
	for _, v := range visits {
		addr := v.url.Portal
		if surveys[addr] == nil {
			surveys[addr] = &survey{options: d.Options, portal: addr}
			inOrder = append(inOrder, surveys[addr])
		}
		surveys[addr].visits = append(surveys[addr].visits, v)
	}
	var group errgroup.Group
	group.SetLimit(portalsAtOnce)
	for _, s := range inOrder {
		group.Go(func() error { return s.run(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for _, s := range inOrder {
		problems = append(problems, s.problems...)
	}
	for _, v := range visits {
		disks = append(disks, v.disks...)
	}
	return disks, problems, nil
}

func (d *Discovery) sendTargets(ctx context.Context) ([]iscsi.Target, error) {
	o := d.Options
	o.URL, o.Provider = d.sessionURL, o.PortalProvider(ctx)
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	targets, err := iscsi.Discover(ctx, o.dialer(o.URL.Portal), o.session(iscsi.RandomISID()))
	if err == nil {
		return targets, nil
	}
	return nil, o.loginFailed(ctx, err)
}

// plan returns one visit for each target at each of its portals.
func (d *Discovery) plan(targets []iscsi.Target) (visits []*visit, problems []error) {
	seen := map[string]bool{}
	for _, t := range targets {
		if err := CheckName(t.Name); err != nil {
			problems = append(problems, fmt.Errorf("skipped a target whose name %.80q %w", t.Name, err))
			continue
		}
		if len(t.Addresses) == 0 {
			t.Addresses = []string{d.URL.Portal}
		}
		for _, address := range t.Addresses {
			u := d.URL
			var err error
			if u.Portal, err = portal.Named(address, d.URL.Portal); err != nil {
				problems = append(problems, fmt.Errorf("skipped the portal %.80q of %q: %w", address, t.Name, err))
			} else if u.Target = t.Name; !seen[u.Key()] {
				seen[u.Key()] = true
				visits = append(visits, &visit{url: u})
			}
		}
	}
	return visits, problems
}
