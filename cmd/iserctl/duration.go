package main

import (
	"time"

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

// switchable is the duration of an option that can be off.
type switchable struct {
	pflag.Value
	option *option.Option
	field  *time.Duration
}

func (s switchable) Set(text string) (err error) {
	*s.field, err = s.option.ParseDuration(text)
	return err
}

func (s switchable) String() string { return s.option.FormatDuration(*s.field) }

// acceptSeconds covers every duration of cmd and of the commands below it, so that none can be forgotten.
func acceptSeconds(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if _, ownParser := f.Value.(switchable); f.Value.Type() == "duration" && !ownParser {
			f.Value = seconds{f.Value}
		}
	})
	for _, child := range cmd.Commands() {
		acceptSeconds(child)
	}
}
