package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/daemon"
	"github.com/iserctl/iserctl/internal/pressure"
	"github.com/iserctl/iserctl/internal/stack"
	"github.com/iserctl/iserctl/pi"
)

func newLoginCommand() *cobra.Command {
	var opts daemon.Options
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Attach a LUN as /dev/nbdX or as an NBD socket",
		Long: `Login attaches a LUN, waits until the disk works, and prints its path. A process
of its own serves the disk until logout. The URL is

  ` + stack.URLForm + `

Repeating a login prints the same path. With other options it exits 15. If the
process has died, it takes the same device over, and pending I/O goes on.`,
		Example: `  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --pi require
  iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --nbd-socket disk.sock`,
		Args: operands("URL"),
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Device, "device", "", "use this `/dev/nbdX` instead of any free one")
	flags.StringVar(&opts.Socket, "nbd-socket", "", "serve NBD on a Unix socket at `PATH`, which needs no root")
	flags.StringVar(&opts.PI, "pi", stack.PIAuto, "protection information: `auto|require|off`")
	conn := connectFlags(cmd, &opts.Options)
	flags.BoolVar(&opts.ReadOnly, "read-only", false, "refuse writes")
	flags.StringArrayVar(&opts.Portals, "portal", nil, "another `ADDR` of the same target, to fail over to; may be repeated")
	flags.IntVar(&opts.Queues, "queues", 1, "spread the I/O over `N` sessions, to use more cores")
	flags.DurationVar(&opts.RecoveryTimeout, "recovery-timeout", stack.DefaultRecoveryTimeout, "how long I/O waits for a lost connection before it fails")
	logFlags(cmd, &opts)
	tuningFlags(cmd, &opts.Options)
	foreground := flags.Bool("foreground", false, "serve the disk in this process, until a logout or a signal")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := refuseEmpty(flags, "device", "nbd-socket"); err != nil {
			return err
		}
		if opts.Queues == 0 {
			return usagef("--queues is 0")
		}
		if *foreground && opts.Socket == "" {
			if err := pressure.Become(); err != nil {
				return err
			}
		}
		if err := conn.resolve(args[0], opts.Resolve); err != nil {
			return err
		}
		dir, err := daemon.DefaultDir()
		if err != nil {
			return err
		}
		ready := func(s daemon.Status) error { return printLogin(s, *asJSON) }
		if *foreground {
			return daemon.Serve(untilSignal(), dir, opts, os.Stderr, ready)
		}
		result, err := daemon.Login(untilSignal(), dir, opts)
		if err != nil {
			return err
		}
		return ready(result)
	}
	return cmd
}

func printLogin(s daemon.Status, asJSON bool) error {
	switch {
	case s.PIType != pi.None:
		note("PI type %d is on: every block is checked", s.PIType)
	case s.PIFormat != pi.None:
		note("PI is off (--pi %s), although the LUN has type %d", s.PIMode, s.PIFormat)
	default:
		note("PI is off: the LUN has no protection information")
	}
	if lowered := stack.MemlockNote(s.Provider, s.Depth, s.MaxTransfer); lowered != "" {
		note("%s", lowered)
	}
	if asJSON {
		return printJSON(s)
	}
	_, err := fmt.Println(s.Device)
	return err
}

func newChildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    daemon.ChildCommand,
		Short:  "The process that login starts",
		Hidden: true,
		Args:   operands(),
	}
	handover := cmd.Flags().Int(daemon.ResumeFlag, -1, "go on after a restart, with the options in descriptor `FD`")
	cmd.RunE = func(*cobra.Command, []string) error {
		dir, err := daemon.DefaultDir()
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
	return &cobra.Command{
		Use:    daemon.FlushCommand + " DEVICE",
		Short:  "The process that flushes a device after a signal",
		Hidden: true,
		Args:   operands("device"),
		RunE:   func(_ *cobra.Command, args []string) error { return daemon.Flush(args[0]) },
	}
}
