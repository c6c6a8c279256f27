package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// An event is one line from "go test -json" or test2json.
type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

// A tally counts test results, and shows the output of whatever did not pass.
type tally struct {
	out      io.Writer
	verbose  bool // show all output at once
	progress bool // show each top-level test as it passes

	open     map[string]*strings.Builder // the output so far of each package and test under way
	begun    map[string]bool             // false for a parallel test that still waits for its turn
	passed   int
	failures []string
	reported int // how many of the failures belong to earlier runs
}

func newTally(out io.Writer, verbose bool) *tally {
	return &tally{out: out, verbose: verbose, open: map[string]*strings.Builder{}, begun: map[string]bool{}}
}

// read counts the events in r. Other lines are shown as they are.
func (t *tally) read(r io.Reader) error {
	lines := bufio.NewReader(r)
	for {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) == nil && e.Action != "" {
			t.add(e)
		} else {
			fmt.Fprintf(t.out, "%s", line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (t *tally) add(e event) {
	name := strings.TrimSpace(e.Package + " " + e.Test)
	switch e.Action {
	case "start", "run":
		t.open[name] = new(strings.Builder)
		if e.Action == "run" {
			t.begun[name] = true
		}
	case "pause", "cont":
		t.begun[name] = e.Action == "cont" || strings.Contains(e.Test, "/") // a subtest cannot run again by itself
	case "output", "build-output":
		if held := t.open[name]; held != nil && !t.verbose {
			held.WriteString(e.Output)
		} else {
			fmt.Fprint(t.out, e.Output)
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			t.endPackage(e)
		} else {
			t.endTest(name, e)
		}
		delete(t.open, name)
	}
}

func (t *tally) endTest(name string, e event) {
	switch e.Action {
	case "pass":
		t.passed++
		if t.progress && !t.verbose && !strings.Contains(e.Test, "/") {
			fmt.Fprintf(t.out, "ok    %s (%.1fs)\n", e.Test, e.Elapsed)
		}
	case "skip":
		t.fail(name, "skipped, which counts as a failure")
	default:
		t.fail(name, "failed")
	}
}

// endPackage ignores a skip, which only means that the package has no tests.
func (t *tally) endPackage(e event) {
	t.forgetWaiting(e.Package + " ")
	t.failUnfinished(e.Package + " ")
	explained := slices.ContainsFunc(t.failures[t.reported:], func(f string) bool { return strings.HasPrefix(f, e.Package+" ") })
	switch {
	case e.Action == "fail" && explained:
		t.show(e.Package)
	case e.Action == "fail":
		t.fail(e.Package, "failed outside its tests")
	case e.Action == "pass" && !t.verbose:
		fmt.Fprintf(t.out, "ok    %s (%.1fs)\n", e.Package, e.Elapsed)
	}
}

func (t *tally) show(name string) {
	if held := t.open[name]; held != nil {
		fmt.Fprint(t.out, held)
	}
	delete(t.open, name)
}

func (t *tally) fail(name, why string) {
	t.show(name)
	t.failures = append(t.failures, name+": "+why)
}

// forgetWaiting drops the tests that never had their turn, so that another run can have them.
func (t *tally) forgetWaiting(prefix string) {
	for name, begun := range t.begun {
		if !begun && strings.HasPrefix(name, prefix) {
			delete(t.begun, name)
			delete(t.open, name)
		}
	}
}

func (t *tally) failUnfinished(prefix string) {
	for _, name := range slices.Sorted(maps.Keys(t.open)) {
		if strings.HasPrefix(name, prefix) {
			t.fail(name, "did not finish")
		}
	}
}

// endRun closes the books on one process. Its error is a failure of its own unless a test accounts for it.
func (t *tally) endRun(err error) {
	t.failUnfinished("")
	if err != nil && len(t.failures) == t.reported {
		t.failures = append(t.failures, err.Error())
	}
	t.reported = len(t.failures)
}

// failRun is endRun for a cause that no test accounts for.
func (t *tally) failRun(cause string) {
	t.failUnfinished("")
	t.failures = append(t.failures, cause)
	t.reported = len(t.failures)
}

// summarize prints the closing lines and reports whether all went well.
func (t *tally) summarize() bool {
	if t.passed == 0 && len(t.failures) == 0 {
		t.failures = append(t.failures, "no test matched")
	}
	fmt.Fprintln(t.out)
	for _, f := range t.failures {
		fmt.Fprintln(t.out, "FAIL ", f)
	}
	fmt.Fprintf(t.out, "%d passed, %d failed\n", t.passed, len(t.failures))
	return len(t.failures) == 0
}
