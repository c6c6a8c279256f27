package doctor

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/base/exit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func finds(name string, findings ...Finding) check {
	return check{name, func(*exam, context.Context) []Finding { return findings }}
}

func TestTheLastFailureGivesTheExitCode(t *testing.T) {
	dead := failed(exit.NoDaemon, "dead")
	err := new(exam).runAll(t.Context(), []check{
		finds("a", dead, dead), finds("b", failed(exit.NotAllowed, "refused")), finds("c", warning("odd"), skipped("no"), ok("yes")),
	}, func(Finding) {})
	if exit.CodeOf(err) != exit.NotAllowed || err.Error() != "2 checks failed: a, b" {
		t.Errorf("got %d, %v", exit.CodeOf(err), err)
	}
}

func TestACheckThatHangsEndsTheRun(t *testing.T) {
	for name, tc := range map[string]struct {
		signalAfter, want time.Duration
		code              exit.Code
		findings          int
	}{
		"by itself":      {time.Hour, stuckAfter, exit.Timeout, 1},
		"after a signal": {time.Second, time.Second + 2*logoutTimeout, exit.Failure, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan []Finding)
				defer close(release)
				ctx, cancel := context.WithTimeoutCause(t.Context(), tc.signalAfter, errors.New("signal"))
				defer cancel()
				start, findings := time.Now(), 0
				err := new(exam).runAll(ctx, []check{
					{"hangs", func(*exam, context.Context) []Finding { return <-release }}, finds("next", ok("too late")),
				}, func(Finding) { findings++ })
				if took := time.Since(start); took != tc.want || exit.CodeOf(err) != tc.code || findings != tc.findings {
					t.Errorf("got %d findings and %v after %v", findings, err, took)
				}
			})
		})
	}
}
