package connect

import (
	"context"
	"errors"

	"github.com/iserctl/iserctl/iscsi"
)

// Rehearsal tells how far a login got that was made only to see that.
type Rehearsal struct {
	// Transport describes the last connection. It is empty if that could not be made.
	Transport string
	// PlainISCSI reports that iSER was tried on a portal for TCP.
	PlainISCSI bool
	// Keys is the result of a login to a target, and Targets that of one for discovery.
	Keys    iscsi.Keys
	Targets []iscsi.Target
}

// PortalProvider returns the provider for the URL's portal, which Discovery.Resolve leaves open.
func (o *Options) PortalProvider(ctx context.Context) string { return o.providerFor(ctx, o.URL) }

// Rehearse logs in and out again, on a session that disturbs no attachment: to
// the URL's target if it has one, and else for discovery. It sends no command.
func (d *Discovery) Rehearse(ctx context.Context) (r Rehearsal, err error) {
	o := d.Options
	if o.URL.Target == "" {
		o.URL, o.Provider = d.sessionURL, o.PortalProvider(ctx)
	}
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	dialer, cfg := notingDialer{o.dialer(o.URL.Portal), &r.Transport}, o.session(iscsi.RandomISID())
	if o.URL.Target == "" {
		r.Targets, err = iscsi.Discover(ctx, dialer, cfg)
	} else {
		var session *iscsi.Session
		if session, err = iscsi.Login(ctx, dialer, cfg); err == nil {
			r.Keys = session.Keys()
			_ = session.Logout(ctx) // nothing was written
		}
	}
	if err != nil {
		r.PlainISCSI = errors.Is(err, errPlainISCSI)
		return r, o.loginFailed(ctx, err)
	}
	return r, nil
}

// notingDialer keeps the description of its latest connection in transport.
type notingDialer struct {
	iscsi.Dialer
	transport *string
}

func (d notingDialer) At(addr string) iscsi.Dialer {
	return notingDialer{d.Dialer.At(addr), d.transport}
}

func (d notingDialer) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	*d.transport = ""
	mover, err := d.Dialer.Dial(ctx, want, up)
	if err == nil {
		*d.transport = mover.String()
	}
	return mover, err
}
