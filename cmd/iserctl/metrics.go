package main

import "github.com/spf13/cobra"

func newMetricsCommand() *cobra.Command { return &cobra.Command{Use: "metrics", Hidden: true} }
