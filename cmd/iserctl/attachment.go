package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/rundir"
)

// selectAttachments returns the attachment that args names, or all if it is empty.
func selectAttachments(ctx context.Context, args []string) ([]attach.Entry, error) {
	dir, err := rundir.Default()
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		return attach.List(ctx, dir)
	}
	entry, err := attach.Find(ctx, dir, args[0])
	return []attach.Entry{entry}, err
}

// asking makes cmd ask the one attachment that it names, and print the answer
// as JSON or with text.
func asking[T any](cmd *cobra.Command, ask func(attach.Entry, context.Context) (T, error), text func(attach.Entry, T) error) *cobra.Command {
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
