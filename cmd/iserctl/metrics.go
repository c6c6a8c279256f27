package main

import (
	"context"
	"fmt"
	"net"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/tool/metrics"
)

func newMetricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "metrics",
		Short: "Serve the counters of all attachments to Prometheus",
		Long: `Metrics serves the state, counters and latencies of your attachments over HTTP,
in Prometheus's format, and prints the URL once it is ready. It adds the time and
result of each LUN's last scrub. Root's attachments need sudo. It stays in the
foreground until SIGINT or SIGTERM.`,
		Example: `  sudo iserctl metrics
  sudo iserctl metrics --listen 192.0.2.9:10326`,
		Args: operands(),
	}
	listen := cmd.Flags().String("listen", metrics.DefaultListen, "listen at `ADDR`; port 0 picks a free port")
	cmd.RunE = func(*cobra.Command, []string) error {
		ctx := untilSignal()
		dir, err := rundir.Default()
		if err != nil {
			return err
		}
		if _, err := attach.Samples(ctx, dir); err != nil { // as every scrape would
			return err
		}
		l, err := metrics.Listen(*listen)
		if err != nil {
			return err
		}
		addr := l.Addr().(*net.TCPAddr)
		if !addr.IP.IsLoopback() {
			note("warning: anyone who can reach %v can read the attachments' URLs and counters", addr)
		}
		fmt.Println(&url.URL{Scheme: "http", Host: addr.String(), Path: metrics.Path})
		return metrics.Serve(ctx, l, func(ctx context.Context) ([]attach.Sample, error) { return attach.Samples(ctx, dir) }, scrubHistory())
	}
	return cmd
}
