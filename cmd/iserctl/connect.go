package main

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// connection is the flags of a command that logs in to a target.
type connection struct {
	opts  *connect.Options
	flags *pflag.FlagSet
}

// connectFlags gives cmd the flags that say how to reach a target. They set opts.
func connectFlags(cmd *cobra.Command, opts *connect.Options) connection {
	flags := cmd.Flags()
	flags.StringVar(&opts.InitiatorName, "initiator-name", "", "log in as `IQN` (default: open-iscsi's name, else a generated one)")
	flags.StringVar(&opts.CHAPFile, "chap-file", "", "read the CHAP user and secret from `FILE`")
	flags.StringVar(&opts.Provider, "provider", connect.ProviderAuto, "RDMA provider: `auto|iwarp|rdma-core`")
	flags.StringVar(&opts.Registration, "registration", connect.RegistrationAuto, "how rdma-core lends memory to the target: `auto|window|per-io|standing`")
	flags.BoolVar(&opts.PIOffload, "pi-offload", false, "let an mlx5 adapter do the PI work (has not run on hardware)")
	flags.Var(&opts.MaxTransfer, "max-transfer", "the most data in one command, from 4KiB to 512KiB")
	flags.Lookup("max-transfer").DefValue = "0" // which the help leaves out
	traceFlag(cmd, opts)
	return connection{opts, flags}
}

// resolve reads the URL, runs check, which is a Resolve method of the options,
// and shows its warnings.
func (c connection) resolve(url string, check func() ([]string, error)) (err error) {
	if err := refuseEmpty(c.flags, "initiator-name", "chap-file", "registration"); err != nil {
		return err
	}
	if c.flags.Changed("max-transfer") && c.opts.MaxTransfer == 0 {
		return usagef("--max-transfer is 0")
	}
	if c.opts.URL, err = connect.ParseURL(url); err != nil {
		return err
	}
	warnings, err := check()
	for _, warning := range warnings {
		note("warning: %s", warning)
	}
	return err
}

// open opens the LUN at url on a session of its own, which disturbs no
// attachment. The command has set PI and ReadOnly. ctx bounds only the opening.
func (c connection) open(ctx context.Context, url string, events func(lun.Event)) (*lun.Disk, error) {
	if err := c.resolve(url, c.opts.Resolve); err != nil {
		return nil, err
	}
	return connect.Open(ctx, *c.opts, connect.ThrowawayISID(), events)
}

// refuseEmpty keeps a script's unset variable from selecting a flag's default.
func refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if f := flags.Lookup(name); f.Changed && f.Value.String() == "" {
			return usagef("--%s is empty", name)
		}
	}
	return nil
}
