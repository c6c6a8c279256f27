package daemon

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startControl(t *testing.T, handle func(request) reply) slot {
	t.Helper()
	s := newSlot(t)
	control, err := serveControl(s, handle)
	must(t, err)
	t.Cleanup(func() {
		must(t, control.stopListening())
		control.wait()
	})
	return s
}

func TestFailureCrossesTheSocketWithItsCode(t *testing.T) {
	s := startControl(t, func(request) reply { return reply{Failure: failureOf(exit.Errorf(exit.Busy, "held"))} })
	r, err := s.call(t.Context(), time.Minute, request{Op: opLogout})
	must(t, err)
	if err := r.Failure.err(); exit.CodeOf(err) != exit.Busy || err.Error() != "held" {
		t.Errorf("got %v", err)
	}
}

func TestCallGivesUpOnAProcessThatDoesNotAnswer(t *testing.T) {
	s := startControl(t, func(request) reply {
		<-t.Context().Done()
		return reply{}
	})
	if _, err := s.call(t.Context(), 10*time.Millisecond, request{Op: opStatus}); err == nil {
		t.Error("the call succeeded")
	}
}

func TestBadRequestCostsOnlyItsConnection(t *testing.T) {
	s := startControl(t, new(attachment).handle)
	for _, text := range []string{"\x00junk", `{"op": 7}`, `{"op": "` + strings.Repeat("x", maxMessage) + `"}`} {
		conn, err := unixsock.Dial(t.Context(), s.socketPath())
		must(t, err)
		_, _ = io.WriteString(conn, text)
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("%.20q got the answer %.80s", text, answer)
		}
		must(t, conn.Close())
	}
	r, err := s.call(t.Context(), time.Minute, request{Op: "defragment"})
	if err != nil || !strings.Contains(r.Failure.Message, "older version") {
		t.Errorf("an unknown operation got %+v, %v", r.Failure, err)
	}
}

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
