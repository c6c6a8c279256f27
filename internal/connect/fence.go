package connect

import (
	"context"

	"github.com/iserctl/iserctl/iscsi/lun"
)

// Earlier describes the sessions of an earlier attachment of a LUN, and the way to them.
type Earlier struct {
	lun.Earlier      // but for its Paths, which Fence makes of the rest
	Scheme, Provider string
	Portals          []string
}

// Fence ends them, before disk gets its first request. It logs in with the secrets of o.
func (o Options) Fence(ctx context.Context, disk *lun.Disk, old Earlier) error {
	if old.Scheme != o.URL.Scheme {
		o.Provider, o.Registration, o.PIOffload = old.Provider, "", false
	}
	for _, portal := range old.Portals {
		old.Paths = append(old.Paths, o.dialer(portal))
	}
	// A target that puts a login off takes up one limit, and the reset needs another.
	o.LoginTimeout = 2 * max(o.LoginTimeout, OpenTimeout)
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	if err := disk.Fence(ctx, old.Earlier); err != nil {
		return o.loginFailed(ctx, err)
	}
	return nil
}
