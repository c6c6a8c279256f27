//go:build guest && cgo

package rdmacore

import (
	"net"
	"os"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

func rxe() string { return net.JoinHostPort(os.Getenv("LAB_RXE"), "0") }
func siw() string { return net.JoinHostPort(os.Getenv("LAB_SIW"), "0") }

func TestGuestConformance(t *testing.T) {
	for _, tc := range []struct {
		name         string
		registration Registration
		addr         string
		lacks        verbstest.Options
	}{
		{"rxe-window", Auto, rxe(), verbstest.Options{NoBoundsCheck: true}},
		{"rxe-per-io", PerIO, rxe(), verbstest.Options{NoTags: true}},
		{"rxe-standing", Standing, rxe(), verbstest.Options{StandingKey: true}},
		{"siw-per-io", Auto, siw(), verbstest.Options{NoTags: true}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			tc.lacks.NoFilled = true
			tc.lacks.Run(t, Provider{Registration: tc.registration}, tc.addr)
		})
	}
}

// The suite's buffers are copied. Here the key reaches the caller's own memory.
func TestGuestKeyDiesWithItsUse(t *testing.T) {
	for _, tc := range []struct {
		name         string
		registration Registration
		addr         string
		ends         []ending
	}{
		{"window", Window, rxe(), []ending{byUs}},
		{"window-by-the-peer", Window, rxe(), []ending{byPeer}},
		{"window-replaced", Window, rxe(), []ending{byPeer, byUs}},
		{"per-io", PerIO, rxe(), []ending{byUs}},
		{"per-io", PerIO, siw(), []ending{byUs}},
	} {
		t.Run(tc.name, func(t *testing.T) { keyDiesWithItsUse(t, Provider{Registration: tc.registration}, tc.addr, tc.ends...) })
	}
}

func TestGuestPicksRegistrationByCapability(t *testing.T) {
	for addr, want := range map[string]string{rxe(): "window", siw(): "per-io"} {
		e := verbstest.Resolve(t, Provider{}, addr)
		if got := e.Caps(); got.Registration != want || got.RemoteInvalidate != (want == "window") {
			t.Errorf("%s has %+v, want %s", addr, got, want)
		}
		e.Reject()
	}
	_, err := Provider{Registration: Window}.Resolve(t.Context(), siw())
	wantError(t, err, verbs.ErrNoDevice, "siw0", "use per-io")
	_, err = Provider{PIOffload: true}.Resolve(t.Context(), rxe())
	wantError(t, err, verbs.ErrNoDevice, "rxe0", "not an mlx5 adapter")
}

func TestGuestClosedPortIsUnreachable(t *testing.T) {
	for _, addr := range []string{rxe(), siw()} {
		l := verbstest.Listen(t, Provider{}, addr)
		l.Close()
		end := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide())
		wantError(t, end.Start(verbs.Params{})(), verbs.ErrUnreachable, "refused", "check that the target listens")
	}
}
