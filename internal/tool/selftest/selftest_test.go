package selftest

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/wire/conformance"
	"github.com/iserctl/iserctl/verbs"
)

func TestAnonymousTakesOutWhatIdentifiesAHost(t *testing.T) {
	for text, want := range map[string]string{
		"no RDMA route to 192.0.2.7 (timed out)":          "no RDMA route to ADDRESS (timed out)",
		"listen on 192.0.2.7:0: in use":                   "listen on ADDRESS:0: in use",
		"[2001:db8::7]:4000, want [fe80::1%eth0.5]:1":     "[ADDRESS]:4000, want [ADDRESS]:1",
		"route to 2001:db8::7: none; ::ffff:192.0.2.7":    "route to ADDRESS: none; ADDRESS",
		"rocex248a0703004bb0e0/1 on enx248a07004bb0":      "rocexID/1 on enxID",
		"work request 4711: key 0x1200: refused\nby mlx5": "work request 4711: key 0x1200: refused; by mlx5",
	} {
		if got := Anonymous(text); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestRunnerCleansUpAfterAFailureAndKeepsTheFirst(t *testing.T) {
	var steps []string
	failure, stuck := try(func(t conformance.T) {
		t.Cleanup(func() { steps = append(steps, "outer") })
		t.Run("part", func(t conformance.T) {
			t.Cleanup(func() { steps = append(steps, "inner") })
			t.Cleanup(func() { <-t.Context().Done(); t.Fatal("second") })
			t.Fatalf("first of %d", 2)
			steps = append(steps, "behind Fatal")
		})
		t.Run("later part", func(conformance.T) { steps = append(steps, "later") })
	})
	if failure != "part: first of 2" || stuck || !slices.Equal(steps, []string{"inner", "outer"}) {
		t.Errorf("got %q, stuck: %v, after %q", failure, stuck, steps)
	}
	if failure, _ := try(func(conformance.T) { panic("oh") }); failure != "panic: oh" {
		t.Errorf("a panic gave %q", failure)
	}
}

// hanging is a provider whose driver does not return.
type hanging struct {
	verbs.Provider
	release chan struct{}
}

func (h hanging) Listen(string) (verbs.Listener, error) {
	<-h.release
	return nil, net.ErrClosed
}

func TestCaseThatHangsEndsTheRunAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := hanging{release: make(chan struct{})}, time.Now()
		defer close(p.release)
		var m Mode
		runCases(t.Context(), &m, conformance.Options{}.Cases(p, "", verbs.Caps{}))
		if m.Cases[0].Detail != "it has not ended after 1m0s" || m.Cases[1].Status != Skipped || time.Since(start) != time.Minute {
			t.Errorf("after %v: %+v", time.Since(start), m.Cases)
		}
		if code := exit.CodeOf(Result{m}.Err()); code != exit.Timeout {
			t.Errorf("the exit code is %d", code)
		}
	})
}

func TestModeIsGivenUpAfterThreeTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := conformance.Case{Run: func(t conformance.T) { conformance.NewRecorder(t).NextMessage() }}
		excused := silent
		excused.Limit = "which does not excuse silence"
		var m Mode
		start := time.Now()
		runCases(t.Context(), &m, []conformance.Case{{Run: func(conformance.T) {}}, silent, excused, silent, silent})
		waited := Case{Status: Failed, Detail: "waited 15s for a Send"}
		want := []Case{{Status: OK}, waited, waited, waited, {Status: Skipped, Detail: "3 cases have waited in vain"}}
		if !slices.Equal(m.Cases, want) || time.Since(start) != 45*time.Second {
			t.Errorf("after %v: %+v", time.Since(start), m.Cases)
		}
	})
}

func TestHazardousCaseNeverRuns(t *testing.T) {
	cases := slices.DeleteFunc(conformance.Options{}.Cases(nil, "", verbs.Caps{}), func(c conformance.Case) bool {
		return c.Name != "SecondInvalidationEndsTheLink"
	})
	cases[0].Run = func(conformance.T) { t.Error("it ran") }
	var m Mode
	if runCases(t.Context(), &m, cases); m.Cases[0].Status != Skipped {
		t.Errorf("got %+v", m.Cases)
	}
}

// caller is a request from some host.
type caller struct {
	verbs.Endpoint
	from     string
	rejected bool
}

func tcp(addr string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }

func (c *caller) RemoteAddr() net.Addr { return tcp(c.from) }
func (c *caller) Reject()              { c.rejected = true }

type queue struct {
	verbs.Listener
	callers []*caller
}

func (q *queue) Addr() net.Addr { return tcp("192.0.2.7:4000") }

func (q *queue) Accept() (verbs.Endpoint, error) {
	next := q.callers[0]
	q.callers = q.callers[1:]
	return next, nil
}

func TestListenerTurnsOtherHostsAway(t *testing.T) {
	other, own := &caller{from: "192.0.2.8:5000"}, &caller{from: "192.0.2.7:5000"}
	if got, _ := (ownListener{&queue{callers: []*caller{other, own}}}).Accept(); got != own || !other.rejected || own.rejected {
		t.Errorf("accepted %+v, after %+v", got, other)
	}
}
