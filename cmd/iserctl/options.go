package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// optionFlag gives cmd the flag of a row of the option table. It sets the row's field in options.
func optionFlag(cmd *cobra.Command, o *option.Option, options any) *pflag.Flag {
	flags, field := cmd.Flags(), o.In(options)
	if o.Default != nil {
		field.Set(reflect.ValueOf(o.Default))
	}
	switch p := field.Addr().Interface().(type) {
	case *string:
		flags.StringVar(p, o.Flag, *p, o.Usage)
	case *[]string:
		flags.StringArrayVar(p, o.Flag, *p, o.Usage)
	case *bool:
		flags.BoolVar(p, o.Flag, *p, o.Usage)
	case *int:
		flags.IntVar(p, o.Flag, *p, o.Usage)
	case *time.Duration:
		flags.DurationVar(p, o.Flag, *p, o.Usage)
		if f := flags.Lookup(o.Flag); o.Off != 0 {
			f.Value = switchable{f.Value, o, p}
		}
	case pflag.Value:
		flags.Var(p, o.Flag, o.Usage)
	}
	f := flags.Lookup(o.Flag)
	if field.CanInt() && field.IsZero() {
		f.DefValue = "0" // which the help leaves out
	}
	return f
}

// connection is the flags of a command that logs in to a target.
type connection struct {
	cmd      *cobra.Command
	options  any // what the flags set
	opts     *connect.Options
	rows     option.Options
	parseURL func(string) (connect.URL, error)

	name  string // what the user called the disk
	named *named // nil if that is a URL
}

// connectFlags gives cmd the flags that say how to reach a target. They set opts.
func connectFlags(cmd *cobra.Command, opts *connect.Options) *connection {
	return newConnection(cmd, opts, opts, func(o *option.Option) bool { return o.Shared })
}

// loginFlags gives cmd every flag of the option table.
func loginFlags(cmd *cobra.Command, l *option.Login) *connection {
	c := newConnection(cmd, l, &l.Options, func(o *option.Option) bool { return o.Flag != "" })
	cmd.Flags().Lookup("trace").Usage = "put each PDU in the log, without secrets or data, and print those of the login"
	return c
}

func newConnection(cmd *cobra.Command, options any, opts *connect.Options, has func(*option.Option) bool) *connection {
	c := &connection{cmd: cmd, options: options, opts: opts, parseURL: option.ParseURL}
	for _, o := range option.Table {
		if has(&o) {
			c.add(o.Flag, "")
		}
	}
	cmd.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		// In the foreground the trace is part of the log, which goes to standard error already.
		if foreground, _ := cmd.Flags().GetBool("foreground"); opts.Trace && !foreground {
			cobra.OnFinalize(trace.Start(func(l trace.Line) { fmt.Fprintln(os.Stderr, l) }))
		}
	}
	return c
}

// add gives the command one more flag of the table, with a help of its own if usage is set.
func (c *connection) add(flag, usage string) {
	o := option.ByFlag(flag)
	f := optionFlag(c.cmd, o, c.options)
	f.Usage, c.rows = cmp.Or(usage, f.Usage), append(c.rows, o)
}

// checkGiven refuses a flag whose value would select its default.
func (c *connection) checkGiven() error {
	for _, o := range c.rows {
		if err := o.CheckGiven(c.options); err != nil && c.cmd.Flags().Changed(o.Flag) {
			return usagef("%w", err)
		}
	}
	return nil
}

// resolve locates the disk, runs check, which resolves the options, and shows its warnings.
// Without rows to inherit, name must be a URL.
func (c *connection) resolve(name string, rows option.Options, check func() ([]string, error)) error {
	if err := c.checkGiven(); err != nil {
		return err
	}
	if err := c.locate(name, rows); err != nil {
		return err
	}
	warnings, err := check()
	for _, warning := range warnings {
		note("warning: %s", warning)
	}
	return err
}

// open opens the disk with that name on a session of its own, which disturbs no
// attachment. The command has set ReadOnly. ctx bounds only the opening.
func (c *connection) open(ctx context.Context, name string, events func(lun.Event)) (*lun.Disk, error) {
	var disk *lun.Disk
	err := c.resolve(name, option.Where((*option.Option).Reaches), func() ([]string, error) { return option.Resolve(c.opts) })
	if err == nil {
		disk, err = option.Open(ctx, *c.opts, connect.Hooks{Events: events})
	}
	if advice := c.lacksSecrets(); advice != "" && exit.CodeOf(err) == exit.NotAllowed {
		if refusal, ok := errors.AsType[*iscsi.LoginError](err); ok { // the general advice around it would only mislead
			err = refusal
		}
		err = exit.Errorf(exit.NotAllowed, "%s (%w)", advice, err)
	}
	if err != nil || c.named == nil {
		return disk, err
	}
	if err := c.named.volume.CheckSame(name, c.opts, disk.Info()); err != nil {
		closeAfter(ctx, disk)()
		return nil, err
	}
	return disk, nil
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
