package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// idleTime spans two of an attachment's pings.
const idleTime = 11 * time.Second

// footprints reports what one attachment takes, for the benchmark's LUN and for
// a sparse one ten times as large.
func (s *site) footprints(ctx context.Context, out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nOne attachment with PI, through all loads and then %v of rest\n", idleTime)
	fmt.Fprintln(w, "LUN MiB\tfresh MiB\tpeak MiB\trested MiB\tidle CPU, % of a core")
	if err := s.footprint(ctx, w, s.protected(), diskSize); err != nil {
		return err
	}
	if err := s.footprint(ctx, w, filepath.Join(s.dir, "large.img"), 10*diskSize); err != nil {
		return err
	}
	return w.Flush()
}

func (s *site) footprint(ctx context.Context, w io.Writer, file string, size int64) (err error) {
	defer s.stopAll(&err)
	server, err := startOursAt(ctx, s, file, size, 1, "require")
	if err != nil {
		return err
	}
	pid := server.Process.Pid
	fresh, _ := residentMiB(pid)
	for _, l := range loads {
		args := []string{"--time_based", "--runtime=1"}
		if strings.HasSuffix(l.pattern, "read") { // writes all over would fill the tmpfs
			args = append(args, "--size="+strconv.FormatInt(size, 10))
		}
		if _, err := s.fio(ctx, l, args...); err != nil {
			return err
		}
	}
	before, errBefore := cpuTime(pid)
	select {
	case <-time.After(idleTime):
	case <-ctx.Done():
	}
	after, errAfter := cpuTime(pid)
	rested, peak := residentMiB(pid)
	fmt.Fprintf(w, "%d\t%.1f\t%.1f\t%.1f\t%.3f\n", size>>20, fresh, peak, rested, 100*(after-before).Seconds()/idleTime.Seconds())
	return errors.Join(errBefore, errAfter, ctx.Err())
}
