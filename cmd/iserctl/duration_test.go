package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestEveryDurationWithoutAUnitIsSeconds(t *testing.T) {
	seen := 0
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() != "duration" {
				return
			}
			seen++
			for text, want := range map[string]string{"90": "1m30s", "010": "10s", "0.25": "250ms", "0": "0s", "-1": "-1s", "2m": "2m0s", "7us": "7µs"} {
				if err := f.Value.Set(text); err != nil || f.Value.String() != want {
					t.Errorf("%s --%s %s: got %v, %v; want %s", cmd.Name(), f.Name, text, f.Value, err, want)
				}
			}
			for _, text := range []string{"", ".", "1m30", "1e3", "0x10", "5 ", "99999999999"} {
				if f.Value.Set(text) == nil {
					t.Errorf("%s --%s took %q as %v", cmd.Name(), f.Name, text, f.Value)
				}
			}
		})
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	if check(newRootCommand()); seen < 6 {
		t.Errorf("found only %d durations", seen)
	}
}
