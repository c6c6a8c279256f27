package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/connect"
)

// tuningFlags gives login the flags for an attachment's depth and timers. One that
// is not given stays zero, so that a saved record goes on following the default.
func tuningFlags(cmd *cobra.Command, opts *connect.Options) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.IntVar(&opts.Depth, "depth", 0, fmt.Sprintf("at most `N` commands in flight on each queue (default %d)", connect.MaxDepth))
	flags.DurationVar(&opts.LoginTimeout, "login-timeout", 0,
		fmt.Sprintf("how long one login may take (default %v, and 15s to reconnect)", connect.OpenTimeout))
	flags.DurationVar(&opts.PingInterval, "ping-interval", 0, fmt.Sprintf("ping a target that was silent this long (default %v)", connect.DefaultPing))
	flags.DurationVar(&opts.PingTimeout, "ping-timeout", 0, fmt.Sprintf("reconnect if a ping has no answer for this long (default %v)", connect.DefaultPing))
	flags.VisitAll(func(f *pflag.Flag) {
		f.Value, f.DefValue = nonZero{f.Value, f.DefValue}, "0" // which the help leaves out
		cmd.Flags().AddFlag(f)
	})
}

// nonZero refuses the value that stands for the default, because people expect it to turn a limit off.
type nonZero struct {
	pflag.Value
	zero string
}

func (v nonZero) Set(text string) error {
	if err := v.Value.Set(text); err != nil || v.String() != v.zero {
		return err
	}
	return errors.New("it cannot be turned off; give a large value, or leave the flag out")
}
