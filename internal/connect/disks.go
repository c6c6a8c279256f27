package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// listLimits is enough for one command at a time, and for REPORT LUNS of
// every LUN number. It locks little memory.
var listLimits = iscsi.Limits{Depth: 1, MaxTransfer: 256 << 10}

// Disks returns o.URL once for each disk of its target, by rising LUN and whatever
// LUN it has itself. It asks the first of the paths that answers, on a session
// that disturbs no attachment. Disks that come with an error are all but the one it names.
func (o Options) Disks(ctx context.Context) ([]URL, error) {
	var failures []error
	for _, p := range o.Paths() {
		disks, err := o.on(p).disksLike(ctx, o.URL)
		if err == nil || len(disks) > 0 || ctx.Err() != nil {
			return disks, err
		}
		failures = append(failures, err)
	}
	return nil, errors.Join(failures...)
}

func (o *Options) disksLike(ctx context.Context, u URL) (disks []URL, err error) {
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	session, err := o.visit(ctx)
	if err != nil {
		return nil, err
	}
	addresses, err := lun.List(ctx, session)
	_ = session.Logout(ctx) // nothing was written
	for _, address := range addresses {
		disk, ok := u, false
		if disk.LUN, ok = address.Number(); ok {
			disks = append(disks, disk)
		} else {
			err = fmt.Errorf("skipped LUN %v, whose address has no number that a URL could hold", address)
		}
	}
	slices.SortFunc(disks, func(a, b URL) int { return a.LUN - b.LUN })
	return slices.Compact(disks), err
}

// Identify is lun.Identify for o.URL, on a session that disturbs no attachment.
func (o Options) Identify(ctx context.Context) (lun.Info, error) {
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	session, err := o.visit(ctx)
	if err != nil {
		return lun.Info{}, err
	}
	info, err := lun.Identify(ctx, session, o.URL.LUN)
	_ = session.Logout(ctx) // nothing was written
	if err != nil {
		return info, o.loginFailed(ctx, err)
	}
	return info, nil
}

func (o *Options) visit(ctx context.Context) (*iscsi.Session, error) {
	cfg := o.session(iscsi.RandomISID())
	cfg.Limits = listLimits
	session, err := iscsi.Login(ctx, o.dialer(o.URL.Portal), cfg)
	if err != nil {
		return nil, o.loginFailed(ctx, err)
	}
	return session, nil
}
