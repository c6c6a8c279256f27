package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/daemon"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/nbd"
)

// These commands are for other processes to run, which may be of an older version.

func newChildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    control.ChildCommand,
		Short:  "The process that login starts",
		Hidden: true,
		Args:   operands(),
	}
	handover := cmd.Flags().Int(daemon.ResumeFlag, -1, "go on after a restart, with the options in descriptor `FD`")
	cmd.RunE = func(*cobra.Command, []string) error {
		dir, err := rundir.Default()
		if err != nil {
			return err
		}
		if *handover >= 0 { // it ignores SIGHUP if it did before
			return daemon.Resume(untilSignal(), dir, *handover)
		}
		signal.Ignore(syscall.SIGHUP) // with no terminal to lose, it is no reason to pull a disk
		return daemon.ServeChild(untilSignal(), dir)
	}
	return cmd
}

func newFlushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    frontend.FlushCommand + " DEVICE",
		Short:  "The process that flushes a device after a signal",
		Hidden: true,
		Args:   operands("device"),
	}
	unmount := cmd.Flags().Bool(frontend.UnmountFlag, false, "unmount its filesystems first")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *unmount {
			frontend.Unmount(args[0])
		}
		return frontend.Flush(args[0])
	}
	return cmd
}

func newOpenCommand() *cobra.Command {
	return &cobra.Command{
		Use:    frontend.OpenCommand + " DEVICE",
		Short:  "The process that waits for the partitions of a new device",
		Hidden: true,
		Args:   operands("device"),
		RunE: func(_ *cobra.Command, args []string) error {
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			return f.Close()
		},
	}
}

func newTimerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    frontend.TimerCommand + " DEVICE",
		Short:  "The process that has an older ublk driver notice a dead server sooner",
		Hidden: true,
		Args:   operands("device"),
		RunE:   func(_ *cobra.Command, args []string) error { return ublk.ShortenTimer(args[0]) },
	}
}

func newUdevCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "udev-properties DEVICE",
		Short:  "The names of a device, for the udev rules",
		Hidden: true,
		Args:   operands("device"),
		RunE: func(_ *cobra.Command, args []string) error {
			if _, err := nbd.DeviceIndex(args[0]); err != nil && !ublk.IsPath(args[0]) {
				return exit.With(exit.BadArgument, err)
			}
			names, err := rundir.System.NamesOf(args[0])
			if err == nil {
				_, err = fmt.Print(names.Properties())
			}
			return err
		},
	}
}
