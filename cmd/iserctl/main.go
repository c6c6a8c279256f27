// Command iserctl attaches a remote SCSI LUN as a local disk, over iSER and with
// T10 protection information. "iserctl --help" lists what it can do.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/exit"
)

func main() {
	hideSecretsFromPS()
	root := newRootCommand()
	cmd, err := root.ExecuteC()
	if err != nil {
		note("%v", err)
	}
	if _, isUsage := errors.AsType[usageError](err); isUsage {
		fmt.Fprintf(os.Stderr, "Usage: %s\nRun \"%s --help\" for more.\n", cmd.UseLine(), cmd.CommandPath())
	}
	os.Exit(int(exit.CodeOf(err)))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "iserctl COMMAND",
		Short: "Attach a remote SCSI LUN as a local disk, over iSER and with T10-PI",
		Long: `iserctl attaches a remote SCSI LUN as /dev/nbdX or /dev/ublkbN, as an NBD socket,
or to a virtual machine. It speaks iSER, checks blocks against their T10 protection
information (PI), and runs in user space. Its exit codes are those of iscsiadm.`,
		Example: `  iserctl demo
  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0`,
		// Cobra's own handling of a wrong command cannot be given an exit code.
		Args:                       cobra.ArbitraryArgs,
		RunE:                       unknownCommand,
		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usagef("%w", err) })
	root.AddCommand(newLoginCommand(), newLogoutCommand(), newListCommand(), newStatsCommand(), newDiscoverCommand(),
		newInspectCommand(), newScrubCommand(), newBenchCommand(), newRescanCommand(), newRestartCommand(), newReservationCommand(),
		newRestoreCommand(), newImportCommand(), newDoctorCommand(), newMetricsCommand(), newVersionCommand(), newManualCommand(),
		newTargetCommand(), newTargetsCommand(), newDemoCommand(), newChildCommand(), newFlushCommand(), newOpenCommand(), newTimerCommand(), newUdevCommand())
	addVersionFlag(root)
	addCompletions(root)
	explainOperands(root)
	acceptSeconds(root)
	return root
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return root.Help()
	}
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
	}
	return usagef("unknown command %q", args[0])
}

// usageError is a mistake that the command's usage line helps with.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return exit.With(exit.BadArgument, usageError{fmt.Errorf(format, args...)})
}

// operands accepts one argument for each name.
func operands(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usagef("the %s is missing", names[len(args)])
		case len(args) > len(names):
			// Not quoted: it may be the part of a secret after a space.
			return usagef("too many arguments: want %d, got %d", len(names), len(args))
		}
		return nil
	}
}

// untilSignal returns a context for a command that has to clean up before it
// ends. A repeated signal changes nothing: timeout(1), for one, sends two.
func untilSignal() context.Context {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, _ := signal.NotifyContext(context.Background(), signals...)
	// Losing the reader of our output must not kill us either.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx
}
