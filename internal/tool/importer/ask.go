package importer

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/tool/importer/openiscsi"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/iscsi/lun"
)

const (
	// portalsAtOnce is how many portals are asked side by side, so that the waits for dead ones overlap.
	portalsAtOnce = 16
	// maxSilences is how many targets of a portal, or LUNs of a target, may time out
	// in a row before the rest are given up.
	maxSilences = 3
)

// route is a node record, and what its target said.
type route struct {
	openiscsi.Node
	luns     []found
	warnings []string
	// err is why luns is not known at all.
	err error
	// initiator is the name that it logs in with, also where the record has none.
	initiator string
	// stranded is set if its interface cannot be used now.
	stranded bool
	// partial is set if one of its LUNs is not imported.
	partial bool
}

// found is a LUN that a target lists, and its description. If err says why it cannot
// be opened, that has at most its names.
type found struct {
	number int
	info   lun.Info
	err    error
}

// patience counts the timeouts in a row.
type patience int

func (p *patience) try(ask func() error) error {
	if *p == maxSilences {
		return exit.Errorf(exit.Timeout, "not asked, after %d timeouts in a row at this portal", maxSilences)
	}
	err := ask()
	if *p++; exit.CodeOf(err) != exit.Timeout {
		*p = 0
	}
	return err
}

// askAll fills in the routes. Each portal has one session at a time from each interface.
func askAll(ctx context.Context, routes []*route) {
	portals := map[string][]*route{}
	for _, r := range routes {
		key := r.Options.URL.Scheme + r.Options.URL.Portal + " " + r.Options.URL.Bind
		portals[key] = append(portals[key], r)
	}
	var group errgroup.Group
	group.SetLimit(portalsAtOnce)
	for _, routes := range portals {
		group.Go(func() error {
			var p patience
			for _, r := range routes {
				r.err = p.try(func() error { return r.ask(ctx) })
			}
			return nil
		})
	}
	_ = group.Wait() // the routes hold the errors
}

// ask is askAsIs, and goes round an interface that open-iscsi would not have kept to,
// or that cannot be used now.
func (r *route) ask(ctx context.Context) error {
	err := r.askAsIs(ctx)
	u, code := &r.Options.URL, exit.CodeOf(err)
	bind, unusable := u.Bind, errors.Is(err, sock.ErrBind)
	if bind == "" || !unusable && (r.Binds || code != exit.Transport && code != exit.Timeout) {
		return err
	}
	u.Bind = ""
	switch unbound := r.askAsIs(ctx); {
	case !r.Binds && (unbound == nil || unusable):
		r.warnings = append(r.warnings, fmt.Sprintf("%s: bind=%s is left out, since open-iscsi binds only its own TCP, and it does not work: %v", r.Path, bind, err))
		return unbound
	case unbound == nil:
		r.warnings = append(r.warnings, fmt.Sprintf("%s: bind=%s is kept, but the path is down until that works: %v", r.Path, bind, err))
		r.stranded, err = true, nil
	case unusable:
		err = unbound // a refusal says more
	}
	u.Bind = bind
	return err
}

// askAsIs lists the target's disks and probes each, on sessions that disturb neither
// an attachment nor the kernel's initiator.
func (r *route) askAsIs(ctx context.Context) error {
	var (
		o     connect.Options
		disks []connect.URL
	)
	err := r.Negotiate(func(given connect.Options) (err error) {
		o = given
		o.ReadOnly, o.Queues, o.Depth = true, 1, 1
		if r.warnings, err = option.Resolve(&o); err != nil {
			return err
		}
		r.initiator = o.InitiatorName
		o.URL = given.URL // without secrets from the environment, which a boot will not have
		disks, err = option.Disks(ctx, o)
		return err
	})
	switch {
	case len(disks) == 0 && err == nil:
		return exit.Errorf(exit.NothingHere, "the target shows %s no disk", o.InitiatorName)
	case len(disks) == 0:
		return err
	case err != nil:
		r.warnings = append(r.warnings, err.Error())
	}
	var p, naming patience
	for _, o.URL = range disks {
		f := found{number: o.URL.LUN}
		f.err = p.try(func() (err error) {
			f.info, err = probe(ctx, o)
			return err
		})
		if f.err != nil { // its port may be in standby
			_ = naming.try(func() (err error) { // f.err says enough
				f.info, err = o.Identify(ctx)
				return option.Explain(err)
			})
		}
		r.luns = append(r.luns, f)
	}
	return nil
}

func probe(ctx context.Context, o connect.Options) (lun.Info, error) {
	disk, err := option.Open(ctx, o, connect.Hooks{})
	if err != nil {
		return lun.Info{}, err
	}
	info := disk.Info()
	_ = disk.Close(ctx) // nothing was written
	return info, nil
}
