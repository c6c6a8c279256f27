package daemon

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/control"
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
