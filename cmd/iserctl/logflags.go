package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/daemon"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/internal/host/logging"
)

// traceFlag gives --trace to a command that logs in.
func traceFlag(cmd *cobra.Command, opts *connect.Options) {
	cmd.Flags().BoolVar(&opts.Trace, "trace", false, "print each PDU on standard error, without secrets or data")
	cmd.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		// In the foreground the trace is part of the log, which goes to standard error already.
		if foreground, _ := cmd.Flags().GetBool("foreground"); opts.Trace && !foreground {
			cobra.OnFinalize(trace.Start(func(l trace.Line) { fmt.Fprintln(os.Stderr, l) }))
		}
	}
}

// logFlags gives login the flags that shape an attachment's log.
func logFlags(cmd *cobra.Command, opts *daemon.Options) {
	logFormatFlag(cmd, &opts.LogFormat)
	cmd.Flags().Lookup("trace").Usage = "put each PDU in the log, without secrets or data, and print those of the login"
}

func logFormatFlag(cmd *cobra.Command, format *string) {
	cmd.Flags().StringVar(format, "log-format", logging.Text, "the form of the log's lines: `text|json`")
}
