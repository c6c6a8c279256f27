package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// idleTime spans two of an attachment's pings.
const idleTime = 11 * time.Second

// A footprinted attachment is one row of the report.
type footprinted struct {
	name     string
	start    server
	resident func(pid int) (now, peak float64)
	load     func(context.Context, *site, load) error
	rest     func(context.Context, *site) error // optional; what goes on while it is idle
}

// footprints reports what one attachment takes, for the benchmark's LUN and for
// a sparse one ten times as large.
func (s *site) footprints(ctx context.Context, out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nOne attachment with PI, through all loads and then %v of rest\n", idleTime)
	fmt.Fprintln(w, "With vhost-user-blk, the front end is connected during the rest, and the pages that it shares are not counted.")
	fmt.Fprintln(w, "front end, LUN\tfresh MiB\tpeak MiB\trested MiB\tidle CPU, % of a core")
	for _, f := range []footprinted{nbdFootprint(s.protected(), diskSize), nbdFootprint(filepath.Join(s.dir, "large.img"), 10*diskSize), vhostFootprint} {
		if err := s.footprint(ctx, w, f); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return w.Flush()
}

func nbdFootprint(file string, size int64) footprinted {
	return footprinted{
		name: fmt.Sprintf("NBD, %d MiB", size>>20),
		start: func(ctx context.Context, s *site) (*exec.Cmd, error) {
			return startOursAt(ctx, s, file, size, 1, "require")
		},
		resident: residentMiB,
		load: func(ctx context.Context, s *site, l load) error {
			args := []string{"--time_based", "--runtime=1"}
			if strings.HasSuffix(l.pattern, "read") { // writes all over would fill the tmpfs
				args = append(args, "--size="+strconv.FormatInt(size, 10))
			}
			_, err := s.fio(ctx, l, args...)
			return err
		},
	}
}

var vhostFootprint = footprinted{
	name:     fmt.Sprintf("vhost-user-blk, %d MiB", diskSize>>20),
	start:    ourVhost("iser", "require"),
	resident: residentWithoutGuest,
	load: func(ctx context.Context, s *site, l load) error {
		_, err := s.blkio(ctx, l, time.Second)
		return err
	},
	rest: func(ctx context.Context, s *site) error {
		args := append([]string{"--linger", (2 * idleTime).String()}, loads[1].forLoadgen(100*time.Millisecond, "blkio", s.socket())...)
		_, err := s.start(ctx, func() bool { return strings.Contains(s.printed(), `"iops"`) }, s.loadgen, args...)
		return err
	},
}

func (s *site) footprint(ctx context.Context, w io.Writer, f footprinted) (err error) {
	defer s.stopAll(&err)
	server, err := f.start(ctx, s)
	if err != nil {
		return err
	}
	pid := server.Process.Pid
	watch, err := watchUsage(pid, f.resident)
	if err != nil {
		return err
	}
	for _, l := range loads {
		if err == nil {
			err = f.load(ctx, s, l)
		}
	}
	if err == nil && f.rest != nil {
		err = f.rest(ctx, s)
	}
	used, usageErr := watch()
	if err = errors.Join(err, usageErr); err != nil {
		return err
	}
	before, errBefore := cpuTime(pid)
	pause(ctx, idleTime)
	after, errAfter := cpuTime(pid)
	rested, peak := f.resident(pid)
	fmt.Fprintf(w, "%s\t%.1f\t%.1f\t%.1f\t%.3f\n", f.name, used.idleMiB, max(peak, used.peakMiB), rested, 100*(after-before).Seconds()/idleTime.Seconds())
	return errors.Join(errBefore, errAfter, ctx.Err())
}
