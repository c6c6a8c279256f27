package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/boot"
	"github.com/iserctl/iserctl/internal/base/exit"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout DEVICE|SOCKET|URL|NAME|--all",
		Short: "Flush and detach a LUN",
		Long: `Logout finishes the pending requests, flushes the target's cache and detaches the
LUN. It exits 28 if the device is mounted or held. It also clears up after an
attachment whose process has died.

It forgets the LUN's saved attachment too, which may be given by its name, and
need not be attached.`,
		Example: `  sudo iserctl logout /dev/nbd0
  iserctl logout --all`,
	}
	all := cmd.Flags().Bool("all", false, "detach every LUN")
	force := cmd.Flags().Bool("force", false, "detach even if the device is in use or nothing answers; unflushed writes may be lost")
	keep := cmd.Flags().Bool("keep", false, "keep the saved attachment, so that the LUN comes back at boot")

	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return operands()(cmd, args)
		}
		return operands("device, socket or URL")(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		site, _ := defaultSite() // a user without a home has no saved attachments, and the other error shows below
		entries, err := selectAttachments(ctx, args)
		var names []string
		switch {
		case exit.CodeOf(err) == exit.NoSession && site.Saved != "":
			if names, entries, err = savedInstead(ctx, site, args[0], err); err != nil {
				return err
			}
		case err != nil:
			return err
		case len(entries) == 0:
			return errNothingAttached
		}
		detached, warnings, err := attach.Logout(ctx, entries, *force)
		if warnings != nil {
			note("warning: %v", warnings)
		}
		if len(entries) > 0 {
			names = site.NamesOf(detached)
		}
		if dismissal := site.Dismiss(ctx, names, !*keep); dismissal != nil || *keep {
			return errors.Join(err, dismissal)
		}
		for _, name := range names {
			note("forgot the saved attachment %s", name)
		}
		return err
	}
	return cmd
}

// savedInstead looks among the saved attachments for a name that no attachment has, and returns
// them with their attachments, if any. notAttached is the error if it is not there either.
func savedInstead(ctx context.Context, site boot.Site, name string, notAttached error) (names []string, entries []attach.Entry, err error) {
	kept, err := site.Lookup(name)
	if exit.CodeOf(err) == exit.NoSession {
		return nil, nil, notAttached
	}
	for _, r := range kept {
		names = append(names, r.Name)
		if e, err := attach.Find(ctx, site.Runtime, r.Options.URL.String()); err == nil {
			entries = append(entries, e)
		}
	}
	return names, entries, err
}
