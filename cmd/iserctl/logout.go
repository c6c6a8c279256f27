package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout DISK|--all",
		Short: "Flush and detach a LUN",
		Long: `Logout finishes the pending requests, flushes the target's cache and detaches the
LUN. It exits 28 if the device is mounted or held. It also clears up after an
attachment whose process has died.

It forgets the LUN's saved attachment too, which need not be attached.`,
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
		return operands("disk")(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		site, _ := defaultSite() // a user without a home has no saved attachments, and the other error shows below
		entries, names, err := selectForLogout(ctx, args)
		if err != nil {
			return err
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

// selectForLogout returns the attachment that args names, or all if it is empty.
// For a disk that is only saved it returns its saved names instead.
func selectForLogout(ctx context.Context, args []string) (entries []attach.Entry, names []string, err error) {
	if len(args) == 0 {
		if entries, err = listAttachments(ctx); err == nil && len(entries) == 0 {
			err = errNothingAttached
		}
		return entries, nil, err
	}
	disk, err := findDisk(ctx, args[0])
	if disk.Attached != nil {
		return []attach.Entry{*disk.Attached}, nil, nil
	}
	for _, r := range disk.Saved() {
		names = append(names, r.Name)
	}
	return nil, names, err
}
