package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/targetcmd"
)

func newTargetsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "targets",
		Short: "Show the LUNs and sessions of the targets that run here",
		Long: `Targets shows each "iserctl target" that you run on this machine, with its LUNs
and sessions. For the systemd service, run it as root. With none it exits 21;
with --json it prints [] and exits 0.`,
		Example: `  sudo iserctl targets
  iserctl targets --json | jq -r '.[].sessions[].initiator'`,
		Args: operands(),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, silent := targetcmd.List(cmd.Context())
		switch {
		case *asJSON && list != nil:
			return errors.Join(printJSON(list), silent)
		case len(list) == 0 && silent == nil:
			return exit.Errorf(exit.NothingHere, "this user runs no target")
		}
		texts := make([]string, len(list))
		for i, s := range list {
			texts[i] = s.Text(terminalWidth())
		}
		_, err := fmt.Print(strings.Join(texts, "\n"))
		return errors.Join(err, silent)
	}
	return cmd
}
