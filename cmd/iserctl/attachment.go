package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/rundir"
)

func listAttachments(ctx context.Context) ([]attach.Entry, error) {
	dir, err := rundir.Default()
	if err != nil {
		return nil, err
	}
	return attach.List(ctx, dir)
}

// asking makes cmd ask the one attachment that it names, and print the answer
// as JSON or with text.
func asking[T any](cmd *cobra.Command, ask func(attach.Entry, context.Context) (T, error), text func(attach.Entry, T) error) *cobra.Command {
	cmd.Args = operands("disk")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entry, err := findAttachment(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		answer, err := ask(entry, cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(answer)
		}
		return text(entry, answer)
	}
	return cmd
}
