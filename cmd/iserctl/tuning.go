package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/stack"
)

// tuningFlags gives login the flags for an attachment's depth and timers.
func tuningFlags(*cobra.Command, *stack.Options) {}
