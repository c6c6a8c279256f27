// Command run runs the project's tests on the host and in the QEMU guest, and
// counts the results. Unlike "go test", it takes a skipped test as a failure.
//
//	go run ./test/run [-on host|guest|both] [-run PATTERN] [-v] [PACKAGE...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// A job is what the command line asks for.
type job struct {
	packages []string
	pattern  string
	timeout  time.Duration
}

func main() {
	var j job
	on := flag.String("on", "both", "where to run tests: host, guest or both")
	verbose := flag.Bool("v", false, "show the output of passing tests too")
	flag.StringVar(&j.pattern, "run", "", "run only the tests that match this `pattern`, as for go test")
	flag.DurationVar(&j.timeout, "timeout", 30*time.Minute, "the limit for each package on the host, and for each boot of the guest")
	flag.Parse()
	if j.packages = flag.Args(); len(j.packages) == 0 {
		j.packages = []string{"./..."}
	}
	if *on != "host" && *on != "guest" && *on != "both" {
		fmt.Fprintf(os.Stderr, "-on is %q; it must be host, guest or both\n", *on)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	t := j.run(ctx, *on != "guest", *on != "host", *verbose)
	stop()
	if !t.summarize() {
		os.Exit(1)
	}
}

// run keeps two cores busy: one with the long boot of the guest, and one with
// the host's tests and then the short boots.
func (j job) run(ctx context.Context, host, guest, verbose bool) *tally {
	t, long := newTally(os.Stdout, verbose), newTally(os.Stdout, verbose)
	long.progress = true
	dir, err := os.MkdirTemp("", "iserctl-guest-")
	if err != nil {
		t.endRun(err)
		return t
	}
	defer os.RemoveAll(dir)

	var suites []suite
	var building, booting sync.WaitGroup
	if guest {
		building.Go(func() {
			suites, err = j.buildForGuest(ctx, dir)
			long.endRun(err)
			booting.Go(func() { long.endRun(j.boot(ctx, long, plainGuest, dir, suites)) })
		})
	}
	if host {
		t.endRun(j.onHost(ctx, t))
	}
	building.Wait()
	t.progress = true
	t.endRun(j.boot(ctx, t, systemdGuest, dir, suites))
	t.endRun(j.boot(ctx, t, smallGuest, dir, suites))
	booting.Wait()
	t.passed, t.failures = t.passed+long.passed, append(t.failures, long.failures...)
	return t
}

// onHost runs the tests that have no build tag, under the race detector.
func (j job) onHost(ctx context.Context, t *tally) error {
	args := []string{"test", "-json", "-race", "-count=1", "-timeout", j.timeout.String(), "-run", j.pattern}
	return t.follow(command(ctx, "go", append(args, j.packages...)...))
}

// command is exec.CommandContext with errors shown, and with a chance to clean up when ctx ends.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// follow runs cmd, which prints test2json events, and counts them as they come.
func (t *tally) follow(cmd *exec.Cmd) error {
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := errors.Join(t.read(events), cmd.Wait()); err != nil {
		return fmt.Errorf("%s: %w", cmd.Args[0], err)
	}
	return nil
}
