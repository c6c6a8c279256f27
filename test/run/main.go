// Command run runs the project's tests on the host or in the QEMU guest, and
// counts the results. Unlike "go test", it takes a skipped test as a failure.
//
//	go run ./test/run [-on host|guest] [-run PATTERN] [-v] [PACKAGE...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// A job is what the command line asks for.
type job struct {
	packages []string
	pattern  string
	skip     string
	timeout  time.Duration
}

func main() {
	var j job
	on := flag.String("on", "host", "where to run tests: host or guest")
	verbose := flag.Bool("v", false, "show the output of passing tests too")
	flag.StringVar(&j.pattern, "run", "", "run only the tests that match this `pattern`, as for go test")
	flag.StringVar(&j.skip, "skip", "", "on the host, leave out the tests that match this `pattern`")
	flag.DurationVar(&j.timeout, "timeout", 30*time.Minute, "the limit for each package on the host, and for each guest with all of its boots")
	flag.Parse()
	if j.packages = flag.Args(); len(j.packages) == 0 {
		j.packages = []string{"./..."}
	}
	if *on != "host" && *on != "guest" {
		fmt.Fprintf(os.Stderr, "-on is %q; it must be host or guest\n", *on)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	t := newTally(os.Stdout, *verbose)
	if *on == "host" {
		t.endRun(j.onHost(ctx, t))
	} else {
		j.inGuests(ctx, t)
	}
	if ctx.Err() != nil {
		t.failRun("the run was interrupted")
	}
	stop()
	if !t.summarize() {
		os.Exit(1)
	}
}

// inGuests keeps two cores busy: one with the package that has the most tests,
// and one with the other packages. Whichever is free then takes the next special guest.
func (j job) inGuests(ctx context.Context, t *tally) {
	dir, err := os.MkdirTemp("", "iserctl-guest-")
	if err != nil {
		t.endRun(err)
		return
	}
	defer os.RemoveAll(dir)
	suites, err := j.buildForGuest(ctx, dir)
	if t.endRun(err); suites == nil {
		return
	}
	slices.SortStableFunc(suites, func(a, b suite) int { return len(b.tests) - len(a.tests) })

	long := newTally(t.out, t.verbose)
	t.progress, long.progress = true, true
	var booting sync.WaitGroup
	special := make(chan machine, len(specialGuests))
	for _, m := range specialGuests {
		special <- m
	}
	close(special)
	run := func(t *tally, plain []suite) {
		j.runOn(ctx, t, plainGuest, dir, plain)
		for m := range special {
			j.runOn(ctx, t, m, dir, suites)
		}
	}
	booting.Go(func() { run(long, suites[:1]) })
	run(t, suites[1:])
	booting.Wait()
	t.passed, t.failures = t.passed+long.passed, append(t.failures, long.failures...)
}

// onHost runs the tests that have no build tag, under the race detector. "make lint" does the vetting.
func (j job) onHost(ctx context.Context, t *tally) error {
	atOnce := strconv.Itoa(runtime.GOMAXPROCS(0) + 1) // some tests wait for timers
	args := []string{"test", "-json", "-race", "-vet=off", "-count=1", "-p", atOnce, "-timeout", j.timeout.String(), "-run", j.pattern, "-skip", j.skip}
	cmd := command(ctx, "go", append(args, j.packages...)...)
	// Each test binary would sleep for a second before it exits.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=50 "+os.Getenv("GORACE"))
	return t.follow(cmd)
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
