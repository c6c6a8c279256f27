package daemon

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
)

func TestOnlyAnUnaskedEndIsAnAccident(t *testing.T) {
	lost := errors.New("the device was disconnected")
	for _, tc := range []struct{ first, want error }{{nil, nil}, {errLogout, nil}, {lost, lost}} {
		ctx, signal := context.WithCancel(t.Context())
		e := newEnding(ctx)
		if tc.first != nil {
			e.ask(tc.first)
		}
		signal()
		e.ask(lost) // as every end disconnects the device
		if got := e.accident(); !errors.Is(got, tc.want) || e.bySignal() != (tc.first == nil) {
			t.Errorf("after %v: accident() = %v, bySignal() = %v", tc.first, got, e.bySignal())
		}
		e.release()
	}
}

func TestUnknownOperationAsksForARestart(t *testing.T) {
	if r := new(attachment).handle(control.Request{Op: "defragment"}); !strings.Contains(r.Failure.Message, "older version") {
		t.Errorf("got %+v", r.Failure)
	}
}

func TestOnlyAFailedTakeoverAndAHandoverLeaveTheDisk(t *testing.T) {
	for _, tc := range []struct {
		served, takeover bool
		reason           error
		want             exitKind
		leaves           bool
	}{
		{false, false, nil, loginFailed, false},
		{false, false, errLogout, loginFailed, false},
		{false, true, errLogout, takeoverFailed, true},
		{false, false, restartError{}, handedOver, true},
		{true, true, restartError{program: "next"}, handedOver, true},
		{true, true, errLogout, loggedOut, false},
		{true, true, errors.New("the device was disconnected"), endedUnasked, false},
	} {
		a := attachment{served: tc.served, ending: newEnding(t.Context())}
		if tc.takeover {
			a.predecessor = new(record.Record)
		}
		a.ending.ask(tc.reason)
		a.ending.awaited.Store(errors.Is(tc.reason, errLogout))
		if got := a.exitKind(); got != tc.want || got.leavesDisk() != tc.leaves {
			t.Errorf("%+v: got %d", tc, got)
		}
		a.ending.release()
	}
}
