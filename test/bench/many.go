package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"
)

const manyLUNs = 64

// The steps of a round, in their order.
const (
	stepLogin   = "login --all-luns"
	stepList    = "list"
	stepStopped = "list, one process stopped"
	stepLogout  = "logout --all"
)

// stopwatch runs iserctl, and keeps the seconds that each step took in each round.
type stopwatch struct {
	site    *site
	seconds map[string][]float64
}

// many reports how long the commands take on a host with many disks.
func (s *site) many(ctx context.Context, out io.Writer, rounds int) (err error) {
	defer s.stopAll(&err)
	args := []string{"--size", "1MiB"}
	for lun := range manyLUNs {
		args = append(args, "--lun", filepath.Join(s.dir, fmt.Sprintf("lun%d.img", lun)))
	}
	url, err := startTarget(ctx, s, args...)
	if err != nil {
		return err
	}
	watch := stopwatch{s, map[string][]float64{}}
	for range rounds {
		if err := errors.Join(watch.round(url), ctx.Err()); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "\n%d LUNs with PI, over iSER to one target, as NBD sockets; %d cores of %s\n", manyLUNs, runtime.NumCPU(), cpuModel())
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "command\tmedian of %d, s\tlowest..highest\n", rounds)
	for _, step := range []string{stepLogin, stepList, stepStopped, stepLogout} {
		seconds := slices.Sorted(slices.Values(watch.seconds[step]))
		fmt.Fprintf(w, "%s\t%.3f\t%.3f..%.3f\n", step, median(seconds), seconds[0], seconds[rounds-1])
	}
	return w.Flush()
}

// logOutAfter ends the attachments if a round failed. They are not the site's children, so stopAll would leave them.
func (w stopwatch) logOutAfter(err *error) {
	if *err != nil {
		_ = w.site.command(w.site.iserctl, "logout", "--all", "--force").Run()
	}
}

func (w stopwatch) round(url string) (err error) {
	defer w.logOutAfter(&err)
	if _, err := w.time(stepLogin, "login", url, "--all-luns", "--pi", "require", "--nbd-socket", w.site.dir); err != nil {
		return err
	}
	pid, err := w.list(stepList, manyLUNs)
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		return err
	}
	_, err = w.list(stepStopped, manyLUNs-1)
	if err := errors.Join(err, syscall.Kill(pid, syscall.SIGCONT)); err != nil {
		return err
	}
	_, err = w.time(stepLogout, "logout", "--all")
	return err
}

// list checks that all attachments are listed and how many of them run, and returns the process of one that does.
func (w stopwatch) list(step string, want int) (pid int, err error) {
	printed, err := w.time(step, "list", "--json")
	if err != nil {
		return 0, err
	}
	var entries []struct {
		PID   int
		State string
	}
	if err := json.Unmarshal(printed, &entries); err != nil {
		return 0, err
	}
	running := 0
	for _, e := range entries {
		if e.State == "running" && e.PID > 0 {
			pid, running = e.PID, running+1
		}
	}
	if len(entries) != manyLUNs || running != want {
		return 0, fmt.Errorf("%s: %d of %d attachments are running, want %d of %d", step, running, len(entries), want, manyLUNs)
	}
	return pid, nil
}

func (w stopwatch) time(step string, args ...string) ([]byte, error) {
	return w.timeAll(step, [][]string{args})
}

// timeAll runs commands one after the other, as one step.
func (w stopwatch) timeAll(step string, commands [][]string) ([]byte, error) {
	var printed, complaints bytes.Buffer
	began := time.Now()
	for _, args := range commands {
		cmd := w.site.command(w.site.iserctl, args...)
		cmd.Stdout, cmd.Stderr = &printed, &complaints
		if err := cmd.Run(); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", step, err, &complaints)
		}
	}
	w.seconds[step] = append(w.seconds[step], time.Since(began).Seconds())
	return printed.Bytes(), nil
}
