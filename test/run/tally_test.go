package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// events expands words like "run:TestA" into test2json lines for the package p. Each test prints one line.
func events(words string) string {
	var b strings.Builder
	for word := range strings.FieldsSeq(words) {
		action, test, _ := strings.Cut(word, ":")
		fmt.Fprintf(&b, `{"Action":%q,"Package":"p","Test":%q}`+"\n", action, test)
		if action == "run" {
			fmt.Fprintf(&b, `{"Action":"output","Package":"p","Test":%q,"Output":"from %s\n"}`+"\n", test, test)
		}
	}
	return b.String()
}

func TestOnlyAPassCountsAsAPass(t *testing.T) {
	exited := errors.New("exit status 1")
	for _, tc := range []struct {
		name, events string
		err          error
		shows, total string
	}{
		{"pass", "start run:A pass:A pass", nil, "ok    p", "1 passed, 0 failed"},
		{"failure", "start run:A pass:A run:B fail:B fail", exited, "from B", "1 passed, 1 failed"},
		{"skip", "start run:A pass:A run:B skip:B pass", nil, "p B: skipped", "1 passed, 1 failed"},
		{"skipped subtest", "start run:A run:A/b skip:A/b pass:A pass", nil, "from A/b", "1 passed, 1 failed"},
		{"timeout", "start run:A fail", exited, "p A: did not finish", "0 passed, 1 failed"},
		{"leak found by TestMain", "start run:A pass:A fail", exited, "p: failed outside", "1 passed, 1 failed"},
		{"guest dies in a test", "start run:A", exited, "from A", "0 passed, 2 failed"},
		{"guest dies after the tests", "start run:A pass:A pass", exited, "exit status 1", "1 passed, 1 failed"},
		{"no tests", "start skip", nil, "no test matched", "0 passed, 1 failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var out strings.Builder
			tally := newTally(&out, false)
			if err := tally.read(strings.NewReader(events(tc.events))); err != nil {
				t.Fatal(err)
			}
			tally.endRun(tc.err)
			if ok, want := tally.summarize(), strings.HasSuffix(tc.total, " 0 failed"); ok != want {
				t.Errorf("summarize() = %v, want %v", ok, want)
			}
			if got := out.String(); !strings.Contains(got, tc.shows) || !strings.HasSuffix(got, "\n"+tc.total+"\n") {
				t.Errorf("the output lacks %q or does not end in %q:\n%s", tc.shows, tc.total, got)
			}
		})
	}
}
