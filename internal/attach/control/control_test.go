package control

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startControl(t *testing.T, handle func(Request) Reply) rundir.Files {
	t.Helper()
	s := rundir.Files(filepath.Join(t.TempDir(), "0123456789abcdef"))
	control, err := Serve(s, handle)
	must(t, err)
	t.Cleanup(func() {
		must(t, control.StopListening())
		control.Wait()
	})
	return s
}

func TestFailureCrossesTheSocketWithItsCode(t *testing.T) {
	s := startControl(t, func(Request) Reply { return Reply{Failure: FailureOf(exit.Errorf(exit.Busy, "held"))} })
	r, err := Call(t.Context(), s, time.Minute, Request{Op: OpLogout})
	must(t, err)
	if err := r.Failure.Err(); exit.CodeOf(err) != exit.Busy || err.Error() != "held" {
		t.Errorf("got %v", err)
	}
}

func TestCallGivesUpOnAProcessThatDoesNotAnswer(t *testing.T) {
	s := startControl(t, func(Request) Reply {
		<-t.Context().Done()
		return Reply{}
	})
	if _, err := Call(t.Context(), s, 10*time.Millisecond, Request{Op: OpStatus}); err == nil {
		t.Error("the call succeeded")
	}
}

func TestBadRequestCostsOnlyItsConnection(t *testing.T) {
	s := startControl(t, func(req Request) Reply { return Reply{Failure: FailureOf(errors.New(req.Op))} })
	for _, text := range []string{"\x00junk", `{"op": 7}`, `{"op": "` + strings.Repeat("x", maxMessage) + `"}`} {
		conn, err := unixsock.Dial(t.Context(), s.SocketPath())
		must(t, err)
		_, _ = io.WriteString(conn, text)
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("%.20q got the answer %.80s", text, answer)
		}
		must(t, conn.Close())
	}
	r, err := Call(t.Context(), s, time.Minute, Request{Op: "defragment"})
	if err != nil || r.Failure.Message != "defragment" {
		t.Errorf("the next request got %+v, %v", r.Failure, err)
	}
}
