package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/connect/option"
)

// seconds is one of pflag's durations that also takes a bare number.
type seconds struct{ pflag.Value }

func (s seconds) Set(text string) error {
	d, err := option.ParseDuration(text)
	if err != nil {
		return err
	}
	return s.Value.Set(d.String())
}

// acceptSeconds covers every duration of cmd and of the commands below it, so that none can be forgotten.
func acceptSeconds(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Value.Type() == "duration" {
			f.Value = seconds{f.Value}
		}
	})
	for _, child := range cmd.Commands() {
		acceptSeconds(child)
	}
}
