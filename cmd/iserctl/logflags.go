package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/daemon"
	"github.com/iserctl/iserctl/internal/stack"
)

// traceFlag gives --trace to a command that logs in.
func traceFlag(*cobra.Command, *stack.Options) {}

// logFlags gives login the flags that shape an attachment's log.
func logFlags(*cobra.Command, *daemon.Options) {}
