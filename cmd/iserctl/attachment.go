package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/daemon"
)

// selectAttachments returns the attachment that args names, or all if it is empty.
func selectAttachments(ctx context.Context, args []string) ([]daemon.Entry, error) {
	dir, err := daemon.DefaultDir()
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		return dir.List(ctx)
	}
	entry, err := dir.Find(ctx, args[0])
	return []daemon.Entry{entry}, err
}

// asking makes cmd ask the one attachment that it names, and print the answer
// as JSON or with text.
func asking[T any](cmd *cobra.Command, ask func(daemon.Entry, context.Context) (T, error), text func(daemon.Entry, T) error) *cobra.Command {
	cmd.Args = operands("device, socket or URL")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := selectAttachments(cmd.Context(), args)
		if err != nil {
			return err
		}
		answer, err := ask(entries[0], cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(answer)
		}
		return text(entries[0], answer)
	}
	return cmd
}
