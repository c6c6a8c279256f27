// Package metrics serves the counters of all attachments in Prometheus's format.
// It keeps no state: each scrape asks the attachments' processes, and reads what scrubs have left.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/net/netutil"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/scrub"
)

// DefaultListen is the default of --listen.
const DefaultListen = "127.0.0.1:10326"

// Path is where the metrics are.
const Path = "/metrics"

// What clients can take, of this process and of the attachments' time.
const (
	maxConnections = 64
	maxScrapes     = 4
	maxHeaderBytes = 16 << 10
	readTimeout    = 5 * time.Second
	writeTimeout   = 15 * time.Second
)

// Listen takes the port that --listen names.
func Listen(text string) (*net.TCPListener, error) {
	addr, err := net.ResolveTCPAddr("tcp", text)
	if _, port, _ := net.SplitHostPort(text); err != nil || port == "" {
		return nil, exit.With(exit.BadArgument, errors.Join(err,
			fmt.Errorf("--listen %q: want an address and a port, such as %s or [::1]:0", text, DefaultListen)))
	}
	l, err := net.ListenTCP("tcp", addr)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		err = exit.Errorf(exit.Busy, "%w; give --listen another port, or port 0 for any free one", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		err = exit.Errorf(exit.BadArgument, "%w; give --listen an address of this machine", err)
	}
	return l, err
}

// Serve answers scrapes with what samples returns and what history holds, until ctx ends. It closes l.
func Serve(ctx context.Context, l net.Listener, samples func(context.Context) ([]attach.Sample, error), history scrub.History) error {
	gather := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		all, err := samples(ctx)
		if err != nil {
			return nil, err
		}
		registry := prometheus.NewRegistry()
		registry.MustRegister(scrape(all), scrubs(history.All()))
		return registry.Gather()
	})
	mux := http.NewServeMux()
	mux.Handle("GET "+Path, promhttp.HandlerFor(gather, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		// One attachment must not cost the others their series. With no series at all, the status is 500.
		ErrorHandling: promhttp.ContinueOnError,
	}))
	mux.Handle("GET /{$}", http.RedirectHandler(Path, http.StatusFound))
	server := &http.Server{Handler: mux, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, MaxHeaderBytes: maxHeaderBytes}
	server.SetKeepAlivesEnabled(false) // an idle client would hold one of the few connections
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(netutil.LimitListener(l, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
