package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Open logs in and opens the LUN that url names. o may be nil. ctx bounds only the
// opening. After an error nothing is left running. It is [block.ErrTransport] if the
// portal cannot be reached.
//
// The URL is spelled as for libiscsi, with iser:// for RDMA or iscsi:// for TCP:
//
//	iser://[user%secret@]host[:port]/iqn/lun
func Open(ctx context.Context, url string, o *Options) (*Disk, error) {
	o = cmp.Or(o, &Options{})
	c, err := o.forURL(url)
	if err := cmp.Or(err, ended(ctx)); err != nil {
		return nil, err
	}
	if _, err := c.Resolve(ctx, o.secrets()); err != nil { // its warnings are about spelling and weak secrets
		return nil, err
	}
	l, err := connect.Open(ctx, c, connect.Hooks{Events: o.Events, Transition: true})
	if err != nil {
		return nil, loginError(ctx, err)
	}
	if c.ISID != "" {
		if err := fence(ctx, c, l); err != nil {
			now, cancel := context.WithCancel(ctx)
			cancel()
			_ = l.Close(now) // nothing was written, so a reset will do
			return nil, loginError(ctx, err)
		}
	}
	return New(l), nil
}

// fence makes sure that no write of an earlier Disk with l's ISID can still land. The
// login alone does not: it ends only as many sessions as l has queues, and only on its
// own portal group, and tgt lets the writes that it has begun run on.
func fence(ctx context.Context, c connect.Options, l *lun.Disk) error {
	return c.Fence(ctx, l, c.Unknown(l.Info().Sessions)...)
}

// Discover returns the URLs of the disks behind a portal, such as "iser://host", for
// Open. They hold no secret, and have the portal's scheme. Of o, which may be nil, it
// uses InitiatorName, CHAP, TargetCHAP, Provider and LoginTimeout.
//
// It carries on past a target or a portal that fails. Then it returns the disks that
// it did find, together with an error.
func Discover(ctx context.Context, portal string, o *Options) ([]string, error) {
	o = cmp.Or(o, &Options{})
	c, err := o.forURL(portal)
	if err := cmp.Or(err, ended(ctx)); err != nil {
		return nil, err
	}
	c.Portals = nil // each disk is listed at the portals that its target names
	d := connect.Discovery{Options: c}
	if _, err := d.Resolve(o.secrets()); err != nil {
		return nil, err
	}
	disks, problems, err := d.Discover(ctx)
	if err != nil {
		return nil, loginError(ctx, err)
	}
	var urls []string
	for _, u := range disks {
		urls = append(urls, u.Shareable())
	}
	return urls, errors.Join(problems...)
}

// loginError adds to err what a caller can test for.
func loginError(ctx context.Context, err error) error {
	switch kind := connect.KindOf(err); {
	case ctx.Err() == nil && (kind == connect.Unreachable || kind == connect.TimedOut):
		return fmt.Errorf("%w: %w", block.ErrTransport, err)
	case ctx.Err() == nil, errors.Is(err, ctx.Err()) && errors.Is(err, context.Cause(ctx)):
		return err
	}
	return fmt.Errorf("%w: %w", ended(ctx), err) // a socket has put it in its own words
}
