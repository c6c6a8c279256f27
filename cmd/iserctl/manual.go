package main

import "github.com/spf13/cobra"

func newManualCommand() *cobra.Command { return &cobra.Command{Use: "manual", Hidden: true} }
