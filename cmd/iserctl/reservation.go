package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func newReservationCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reservation COMMAND DISK",
		Short: "Show and change a LUN's persistent reservations",
		Long: `Reservation sends SCSI persistent reservation commands through an attachment,
so that they govern its I/O on all queues and paths. Each host registers a key of
its own, and gives it with --key from then on. Keys are hexadecimal, as in
sg_persist. A conflict exits 28.`,
		Example: `  sudo iserctl reservation register /dev/nbd0 --key 0xa1
  sudo iserctl reservation reserve /dev/nbd0 --key 0xa1 --type write-exclusive
  sudo iserctl reservation show /dev/nbd0`,
		Args:                       cobra.ArbitraryArgs,
		RunE:                       unknownCommand,
		SuggestionsMinimumDistance: 2,
	}
	cmd.AddCommand(newShowCommand(), newRegisterCommand(), newPreemptCommand(),
		newChangeCommand("unregister", "Remove this attachment's key, and release what it holds", "", scsi.ActionRegisterAndIgnore).Command,
		newChangeCommand("reserve", "Reserve the LUN", " --key 0xa1 --type exclusive-access", scsi.ActionReserve).
			withKey().withType("write-exclusive").Command,
		newChangeCommand("release", "Give up the reservation, and keep the key", " --key 0xa1", scsi.ActionRelease).
			withKey().withType("the present one").Command,
		newChangeCommand("clear", "Remove the reservation and everyone's keys", " --key 0xa1", scsi.ActionClear).
			withKey().Command)
	return cmd
}

func newShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show DISK",
		Short:   "Show the registered keys and the reservation",
		Example: "  sudo iserctl reservation show /dev/nbd0 --json",
	}
	return asking(cmd, attach.Entry.Reservations, func(_ attach.Entry, state reservation.State) error {
		rows := [][]any{{"reservation", state.Held}, {"generation", state.Generation}}
		for _, key := range state.Keys {
			rows = append(rows, []any{"registered key", key})
		}
		return printTable(rows)
	})
}

func newRegisterCommand() *cobra.Command {
	c := newChangeCommand("register", "Give this attachment a key, in place of any that it has", " --key 0xa1", scsi.ActionRegisterAndIgnore)
	c.keyFlag(&c.change.ActionKey, "key", "the key to register")
	c.Flags().BoolVar(&c.change.Persist, "persist", false, "have the target keep all keys and the reservation through a loss of power (APTPL)")
	c.Flags().BoolVar(&c.change.AllTargetPorts, "all-target-ports", false, "register on every port of the target (ALL_TG_PT)")
	return c.Command
}

func newPreemptCommand() *cobra.Command {
	c := newChangeCommand("preempt", "Remove another key, and take over what it holds", " --key 0xb2 --victim 0xa1 --abort", scsi.ActionPreempt)
	c.withKey().withType("the present one").keyFlag(&c.change.ActionKey, "victim", "the key to remove; 0 takes a reservation from all registrants")
	abort := c.Flags().Bool("abort", false, "also abort the victim's commands in flight")
	c.settle = append(c.settle, func() error {
		if *abort {
			c.change.Action = scsi.ActionPreemptAndAbort
		}
		return nil
	})
	return c.Command
}

// changeCommand is a command that sends one reservation.Change.
type changeCommand struct {
	*cobra.Command
	change reservation.Change
	settle []func() error // check the flags, and finish change from them
}

func newChangeCommand(name, short, exampleFlags string, action scsi.ReserveAction) *changeCommand {
	c := &changeCommand{change: reservation.Change{Action: action}}
	c.Command = &cobra.Command{
		Use:     name + " DISK",
		Short:   short,
		Example: "  sudo iserctl reservation " + name + " /dev/nbd0" + exampleFlags,
		Args:    operands("disk"),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, settle := range c.settle {
				if err := settle(); err != nil {
					return err
				}
			}
			entry, err := findAttachment(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return entry.Reserve(cmd.Context(), c.change)
		},
	}
	return c
}

// keyFlag adds a flag that must be given. Only a victim may be 0, since for a key of our own that means none.
func (c *changeCommand) keyFlag(key *reservation.Key, name, usage string) {
	c.Use += " --" + name + " KEY"
	c.Flags().Var(key, name, usage)
	c.Flag(name).DefValue = ""
	c.settle = append(c.settle, func() error {
		if !c.Flag(name).Changed || *key == 0 && name != "victim" {
			return usagef("give --%s a key such as 0xa1", name)
		}
		return nil
	})
}

func (c *changeCommand) withKey() *changeCommand {
	c.keyFlag(&c.change.Key, "key", "the key that this attachment has registered")
	return c
}

func (c *changeCommand) withType(otherwise string) *changeCommand {
	c.Flags().Func("type", "`TYPE` is write-exclusive or exclusive-access, alone or followed by\n"+
		"-registrants-only or -all-registrants (default: "+otherwise+")", func(text string) (err error) {
		c.change.Type, err = scsi.ParseReservationType(text)
		return err
	})
	return c
}
