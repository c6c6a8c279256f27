//go:build guest && cgo

package rdmacore

import (
	"errors"
	"net"
	"os"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

func rxe() string { return net.JoinHostPort(os.Getenv("LAB_RXE"), "0") }
func siw() string { return net.JoinHostPort(os.Getenv("LAB_SIW"), "0") }

// The buffers of the conformance cases are copied. Here the key reaches the caller's own memory.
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
	for _, tc := range []struct {
		addr  string
		asked Registration
		want  keying
	}{
		{rxe(), Auto, keying{mode: Window, base: madeUpBase, revocable: true, unconfined: true}},
		{rxe(), PerIO, keying{mode: PerIO, base: madeUpBase}},
		{siw(), Auto, keying{mode: PerIO, base: realBase}},
	} {
		if got := keyingAt(t, Provider{Registration: tc.asked}, tc.addr); got != tc.want {
			t.Errorf("%s with %v has %+v, want %+v", tc.addr, tc.asked, got, tc.want)
		}
	}
	_, err := Provider{Registration: Window}.Resolve(t.Context(), siw())
	wantError(t, err, verbs.ErrNoDevice, "siw0", "use per-io")
	_, err = Provider{PIOffload: true}.Resolve(t.Context(), rxe())
	wantError(t, err, verbs.ErrNoDevice, "rxe0", "not an mlx5 adapter")
}

// These are the checks that rxe and siw are spared, and on which other devices depend.
func TestGuestTrialsFindTheFlawsOfRealDrivers(t *testing.T) {
	try := func(addr string, keys keying, check func(near, far *testEnd) error) error {
		e := verbstest.Resolve(t, Provider{}, addr).(*endpoint)
		defer e.Reject()
		return trial{t.Context(), e.id, &e.device}.run(keys, check)
	}
	wantError(t, try(rxe(), keying{mode: Window}, checkBounds), errUnconfined)
	must(t, try(rxe(), keying{mode: Window}, checkDeath))
	must(t, try(siw(), keying{mode: PerIO}, checkBounds))
	if err := try(siw(), keying{mode: PerIO, base: madeUpBase}, checkRegions); err == nil || errors.Is(err, errNoLoop) {
		t.Errorf("siw ignores a made-up base, and the trial says: %v", err)
	}
}

func TestGuestClosedPortIsUnreachable(t *testing.T) {
	for _, addr := range []string{rxe(), siw()} {
		l := verbstest.Listen(t, Provider{}, addr)
		l.Close()
		end := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide())
		wantError(t, end.Start(verbs.Params{})(), verbs.ErrUnreachable, "refused", "check that the target listens")
	}
}
