//go:build cgo

package rdmacore

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

func keyingAt(t *testing.T, p Provider, addr string) keying {
	t.Helper()
	e := verbstest.Resolve(t, p, addr)
	defer e.Reject()
	return e.(*endpoint).keying
}

func TestAutoTakesWhatEachDeviceProves(t *testing.T) {
	for profile, want := range map[string]keying{
		"mlx5":          {mode: Window, base: zeroBase, revocable: true},
		"mlx4":          {mode: Window, base: zeroBase, revocable: true}, // it counts no windows
		"bnxt_re-44":    {mode: PerIO, base: madeUpBase},                 // it advertises them
		"e810-roce-44":  {mode: PerIO, base: madeUpBase},
		"e810-roce-64":  {mode: Window, base: madeUpBase, revocable: true}, // it does not advertise them
		"e810-iwarp-64": {mode: Window, base: madeUpBase, revocable: true},
		"cxgb4":         {mode: PerIO, base: madeUpBase},
		"qedr":          {mode: PerIO, base: madeUpBase},
		"hns-44":        {mode: PerIO, base: madeUpBase},
		"erdma-44":      {mode: PerIO, base: madeUpBase},
		"rxe":           {mode: Window, base: madeUpBase, revocable: true, unconfined: true},
		"siw":           {mode: PerIO, base: realBase},
	} {
		t.Run(profile, func(t *testing.T) {
			useStandIn(t)
			if got := keyingAt(t, Provider{}, on(profile)); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestTrialFindsAFlaw(t *testing.T) {
	const advertised, unadvertised = "standin0", "e810-roce-64"
	for _, tc := range []struct {
		profile, fault string
		want           keying
		lack           string
	}{
		{advertised, "ibv_alloc_mw", keying{mode: PerIO, base: madeUpBase}, "its library cannot make one"},
		{advertised, "keeps keys", keying{mode: PerIO, base: madeUpBase}, "work request"},
		{advertised, "ignores iova", keying{mode: Window, revocable: true}, ""},
		{advertised, "hides invalidation", keying{mode: Window, base: madeUpBase}, ""},
		{advertised, "loose windows", keying{mode: Window, base: madeUpBase, revocable: true, unconfined: true}, ""},
		{advertised, "rdma_listen", keying{mode: Window}, ""},
		{unadvertised, "rdma_listen", keying{mode: PerIO}, "cannot connect to itself"},
		{unadvertised, "loose windows", keying{mode: PerIO, base: madeUpBase}, "reaches beyond its bytes"},
		{unadvertised, "serves dead keys", keying{mode: PerIO, base: madeUpBase}, "lives on"},
		{"mlx4", "rebranded", keying{mode: Window, revocable: true}, ""},
		{"qedr", "ignores iova", keying{mode: PerIO}, "cannot make one"},
		{"qedr", "misplaces iova", keying{mode: PerIO}, "cannot make one"},
	} {
		t.Run(tc.profile+"/"+tc.fault, func(t *testing.T) {
			useStandIn(t).inject(tc.fault)
			if got := keyingAt(t, Provider{}, on(tc.profile)); got != tc.want {
				t.Errorf("got %+v, want %+v", got, tc.want)
			}
			if tc.lack != "" {
				_, err := Provider{Registration: Window}.Resolve(t.Context(), on(tc.profile))
				wantError(t, err, verbs.ErrNoDevice, tc.profile, tc.lack, "use per-io")
			}
		})
	}
}

func TestEachDeviceIsTriedOnce(t *testing.T) {
	s := useStandIn(t)
	var logins sync.WaitGroup
	for range 4 {
		logins.Go(func() {
			e, err := Provider{}.Resolve(t.Context(), on("mlx5"))
			if err != nil {
				t.Error(err)
				return
			}
			e.Reject()
		})
	}
	logins.Wait()
	keyingAt(t, Provider{}, on("siw"))
	if got := s.counts()["+qp"]; got != 2 {
		t.Errorf("%d queue pairs were made, want the two ends of one trial", got)
	}
}

func TestSilentTrialLeavesTimeForTheLogin(t *testing.T) {
	useStandIn(t).inject("loses reads")
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	e, err := Provider{}.Resolve(ctx, on("qedr"))
	must(t, err)
	defer e.Reject()
	if got := e.(*endpoint).keying; got != (keying{mode: PerIO}) {
		t.Errorf("got %+v", got)
	}
}

func TestPeerIsNotToldOurAddresses(t *testing.T) {
	for _, tc := range []struct {
		profile string
		mode    Registration
		hidden  bool
	}{
		{"mlx4", Window, true}, {"e810-roce-64", Window, true}, {"cxgb4", PerIO, true}, {"qedr", Standing, true},
		{"mlx5", PerIO, kernelSeries() >= 6}, {"mlx4", PerIO, false}, {"siw", PerIO, false},
	} {
		t.Run(tc.profile+"/"+tc.mode.String(), func(t *testing.T) {
			useStandIn(t)
			p := newPair(t, Provider{Registration: tc.mode}, on(tc.profile))
			data := verbstest.Pattern(5000)
			buf := p.arena[12345:][:len(data)]
			r, w := p.initiator.Register(1, verbstest.Sink(buf))
			if hidden := w.Base != ibv.Address(buf) && w.Base < madeUpAddress+maxArenaMemory; hidden != tc.hidden {
				t.Errorf("the base of %p is %#x", buf, w.Base)
			}
			p.write(data, w, 0)
			if p.respond(r, w, byUs); string(buf) != string(data) {
				t.Error("the buffer has wrong bytes")
			}
		})
	}
}

func TestShortMessageArrivesWhereTheLibraryCopiesIt(t *testing.T) {
	for _, profile := range []string{"mlx5", "hns-59"} {
		t.Run(profile, func(t *testing.T) {
			useStandIn(t) // which finds a copy to a made-up address
			p := newPair(t, perIO, on(profile))
			p.target.Do(verbstest.Send([]byte("short")))
			if got := p.initiator.NextMessage().Data; string(got) != "short" {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestKeysThatAreNotConfinedComeWithAWarning(t *testing.T) {
	useStandIn(t)
	for _, tc := range []struct {
		profile string
		mode    Registration
		says    string
	}{{"rxe", Auto, "rxe does not confine"}, {"rxe", PerIO, ""}, {"mlx5", Auto, ""}, {"mlx5", Standing, "all commands"}} {
		p := Provider{Registration: tc.mode}
		got := mustOpenDisk(t, p, startTarget(t, Provider{}, on(tc.profile)), lun.PIOff).Info().KeyWarning
		if !strings.Contains(got, tc.says) || (got == "") != (tc.says == "") {
			t.Errorf("%s with %v: the warning is %q", tc.profile, tc.mode, got)
		}
	}
}
