package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/boot"
	"github.com/iserctl/iserctl/internal/daemon"
	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/internal/saved"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout DEVICE|NBD-SOCKET|URL|NAME|--all",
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
		site, _ := defaultSite() // a user without a home has no records, and the other error shows below
		entries, err := selectAttachments(ctx, args)
		var records []saved.Record
		switch {
		case exit.CodeOf(err) == exit.NoSession && site.Records != "":
			if records, entries, err = savedInstead(ctx, site, args[0], err); err != nil {
				return err
			}
		case err != nil:
			return err
		case len(entries) == 0:
			return errNothingAttached
		}
		detached, warnings, err := daemon.Logout(ctx, entries, *force)
		if warnings != nil {
			note("warning: %v", warnings)
		}
		if len(entries) > 0 {
			records = recordsOf(site, detached)
		}
		if dismissal := site.Dismiss(ctx, records, !*keep); dismissal != nil || *keep {
			return errors.Join(err, dismissal)
		}
		for _, r := range records {
			note("forgot the saved attachment %s", r.Name)
		}
		return err
	}
	return cmd
}

// savedInstead looks among the records for a name that no attachment has, and returns
// them with their attachments, if any. notAttached is the error if it is not there either.
func savedInstead(ctx context.Context, site boot.Site, name string, notAttached error) (records []saved.Record, entries []daemon.Entry, err error) {
	if records, err = site.Lookup(name); exit.CodeOf(err) == exit.NoSession {
		return nil, nil, notAttached
	}
	for _, r := range records {
		if e, err := site.Runtime.Find(ctx, r.Options.URL.String()); err == nil {
			entries = append(entries, e)
		}
	}
	return records, entries, err
}

func recordsOf(site boot.Site, entries []daemon.Entry) (records []saved.Record) {
	if site.Records == "" {
		return nil
	}
	all, _ := site.Records.List()
	return slices.DeleteFunc(all, func(r saved.Record) bool {
		return !slices.ContainsFunc(entries, func(e daemon.Entry) bool { return e.Is(r.Options.URL) })
	})
}
