package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/size"
)

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats DEVICE|NBD-SOCKET|URL",
		Short: "Show an attachment's I/O and PI counters",
		Long:  "Stats shows what an attachment has done since its login.",
		Example: `  sudo iserctl stats /dev/nbd0
  iserctl stats disk.sock --json | jq .pi_errors`,
		Args: operands("device, socket or URL"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := selectAttachments(cmd.Context(), args)
		if err != nil {
			return err
		}
		s, err := entries[0].Stats(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(s)
		}
		return printTable([][]any{
			{"reads", fmt.Sprintf("%d (%v)", s.Reads, size.Bytes(s.ReadBytes))},
			{"writes", fmt.Sprintf("%d (%v)", s.Writes, size.Bytes(s.WriteBytes))},
			{"flushes", s.Flushes},
			{"in flight", s.InFlight},
			{"errors", s.Errors},
			{"retries", s.Retries},
			{"reconnects", s.Reconnects},
			{"PI errors", s.PIErrors},
			{"PI blocks verified", s.PIBlocksVerified},
			{"PI blocks unchecked", s.PIBlocksUnchecked},
			{"events not logged", s.DroppedEvents},
			{"log", entries[0].Log},
		})
	}
	return cmd
}
