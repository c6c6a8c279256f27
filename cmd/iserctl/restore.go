package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/boot"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/host/pressure"
)

// restoresAtOnce is large, so that the disks of a dead target do not hold up the rest.
const restoresAtOnce = 64

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [NAME|DISK]...",
		Short: "Attach saved LUNs",
		Long: `Restore attaches what "login --persist" or "import" has saved, and prints each
disk's path. With no name it takes every saved attachment whose startup is
automatic, and exits 21 if there is none. One that fails does not stop the others.

Where the systemd units are installed, this runs at boot, and each attachment
runs as iserctl@NAME.service.`,
		Example: `  sudo iserctl restore
  sudo iserctl restore disks-lun0-5d41402a`,
	}
	foreground := cmd.Flags().Bool("foreground", false, "serve the one disk in this process, as a service manager wants it")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		site, err := defaultSite()
		if err != nil {
			return err
		}
		if *foreground {
			return serveSaved(cmd.Context(), site, args, *asJSON)
		}
		kept, problems := selectSaved(cmd.Context(), site, args)
		if len(kept) == 0 && len(problems) == 0 {
			problems = append(problems, exit.Errorf(exit.NothingHere, `%s has no automatic attachment; "iserctl login --persist" saves one`, site.Saved))
		}
		// The others could take the numbers that these ask for.
		pinned := slices.DeleteFunc(slices.Clone(kept), func(r saved.Attachment) bool { return r.Options.Device == "" })
		others := slices.DeleteFunc(kept, func(r saved.Attachment) bool { return r.Options.Device != "" })
		ctx := untilSignal()
		first, failures := attachAll(ctx, restoresAtOnce, pinned, site.Restore)
		rest, more := attachAll(ctx, restoresAtOnce, others, site.Restore)
		return errors.Join(printAttached(append(first, rest...), *asJSON), summarize(slices.Concat(problems, failures, more)))
	}
	return cmd
}

func selectSaved(ctx context.Context, site boot.Site, names []string) (kept []saved.Attachment, problems []error) {
	if len(names) == 0 {
		kept, problems = site.Saved.List()
		return slices.DeleteFunc(kept, func(r saved.Attachment) bool { return r.Manual }), problems
	}
	for _, name := range names {
		if found, err := site.Lookup(ctx, name); err == nil {
			kept = append(kept, found...)
		} else {
			problems = append(problems, err)
		}
	}
	return kept, problems
}

func serveSaved(ctx context.Context, site boot.Site, args []string, asJSON bool) error {
	if len(args) != 1 {
		return usagef("--foreground serves one saved attachment, so give one name")
	}
	name := args[0]
	if kept, err := site.Lookup(ctx, name); err == nil {
		name = kept[0].Name
	} else if !saved.IsName(name) { // a disk may be waiting for a process whose saved attachment is gone
		return err
	}
	if err := pressure.Become(); err != nil {
		return err
	}
	return site.Serve(untilSignal(), name, os.Stderr, func(s record.Status) error {
		if asJSON {
			return printAttached([]record.Status{s}, true)
		}
		_, _ = fmt.Println(s.Device) // to lose the reader is no reason to drop a disk that is in use
		return nil
	})
}
