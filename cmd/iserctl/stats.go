package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/daemon"
	"github.com/iserctl/iserctl/internal/size"
)

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats DEVICE|NBD-SOCKET|URL",
		Short: "Show an attachment's I/O and PI counters",
		Long:  "Stats shows what an attachment has done since its login.",
		Example: `  sudo iserctl stats /dev/nbd0
  iserctl stats disk.sock --json | jq .pi_errors`,
	}
	return asking(cmd, daemon.Entry.Stats, func(e daemon.Entry, s daemon.Stats) error {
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
			{"PI blocks failed", s.PIBlocksFailed},
			{"events not logged", s.DroppedEvents},
			{"log", e.Log},
		})
	})
}
