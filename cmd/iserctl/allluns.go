package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// loginsAtOnce keeps a target from being rushed. Some take one login at a time.
const loginsAtOnce = 8

// loginAll attaches each disk of the target that opts names. One that is attached in another way stays so.
func loginAll(ctx context.Context, opts option.Login, persist, asJSON bool, login func(context.Context, option.Login) (record.Status, error)) error {
	for _, p := range opts.Paths() {
		if p.Serial != "" {
			return usagef("force_usn names one LUN, so it cannot go with --all-luns")
		} else if p.LUN != opts.URL.LUN {
			return usagef("with --all-luns, each LUN has one number on all paths; leave the number out of the URL of --portal")
		}
	}
	if flag, folder := opts.Frontend(); opts.SocketPath() != nil {
		if info, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
			return usagef("with --all-luns, --%s is the folder for the sockets, and %s does not exist; create it first", flag, folder)
		} else if err != nil || !info.IsDir() {
			return usagef("with --all-luns, --%s is the folder for the sockets, and %s is no folder", flag, folder)
		}
	}
	disks, listing := option.Disks(ctx, opts.Options)
	if len(disks) == 0 && listing == nil {
		return exit.Errorf(exit.NothingHere, "the target shows no disk to %s", opts.InitiatorName)
	} else if len(disks) == 0 {
		return listing
	}
	already, fate := findAttachedLUNs(ctx), "it stays as it is"
	if persist {
		fate += ", and this login does not save it"
	}
	attached, failures := attachAll(ctx, loginsAtOnce, disks, func(ctx context.Context, u connect.URL) (record.Status, error) {
		one := opts
		one.Options = opts.ForLUN(u.LUN)
		if socket := one.SocketPath(); socket != nil {
			*socket = filepath.Join(*socket, fmt.Sprintf("lun%d.sock", u.LUN))
		}
		if e, how := already.otherwise(&one); how != "" {
			note("LUN %d is already attached as %s, %s; %s", u.LUN, e.Device, how, fate)
			e.Paths, e.Goroutines = nil, 0 // as for a repeated login
			return e.Status, nil
		}
		status, err := login(ctx, one)
		if err != nil {
			err = fmt.Errorf("LUN %d: %w", u.LUN, err)
		}
		return status, err
	})
	if len(opts.Portals) > 0 {
		warnOfPaths(ctx, attached...)
	}
	warnOfPinGuest(opts, attached...)
	if listing != nil {
		failures = append(failures, listing)
	}
	return errors.Join(printAttached(attached, asJSON), summarize(failures))
}
