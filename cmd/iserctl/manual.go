package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/tool/manpage"
)

func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual FOLDER",
		Short:  "Write the man pages into a folder, for a package",
		Hidden: true,
		Args:   operands("folder"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return manpage.WriteAll(args[0], cmd.Root(), thisBuild().Version)
		},
	}
}
