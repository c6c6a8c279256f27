package sock

import (
	"runtime"
	"testing"
)

// fit calls FitProcess as if the process had that many cores, until the test ends.
func fit(t *testing.T, n, busy int, spin bool) {
	t.Setenv("GOMAXPROCS", "")
	runtime.GOMAXPROCS(n)
	cores = firstGOMAXPROCS()
	t.Cleanup(func() {
		runtime.SetDefaultGOMAXPROCS()
		solo.spins.Store(false)
		solo.rest, solo.left = 0, 0
	})
	FitProcess(busy, spin)
}

func TestProcessTakesAShareOfTheCores(t *testing.T) {
	for _, tc := range [][3]int{{1, 2, 1}, {2, 2, 1}, {8, 2, 2}, {8, 32, 4}} {
		if fit(t, tc[0], tc[1], false); runtime.GOMAXPROCS(0) != tc[2] {
			t.Errorf("%d cores and %d busy goroutines give %d threads", tc[0], tc[1], runtime.GOMAXPROCS(0))
		}
	}
	t.Setenv("GOMAXPROCS", "3")
	runtime.GOMAXPROCS(3)
	if FitProcess(2, true); runtime.GOMAXPROCS(0) != 3 || solo.spins.Load() {
		t.Error("the user's GOMAXPROCS was overruled")
	}
}

func TestFittingAgainTakesTheSameShare(t *testing.T) {
	fit(t, 16, 32, false)
	if FitProcess(32, false); runtime.GOMAXPROCS(0) != 8 {
		t.Errorf("16 cores give %d threads the second time", runtime.GOMAXPROCS(0))
	}
}

func TestSpinEndsOnInputAndRestsWhileNoneComes(t *testing.T) {
	fit(t, 2, 2, true)
	solo.spins.Store(true) // even on a machine with one core
	c, _, peer := pair(t, "unix")
	must(t, c.raw.Control(func(fd uintptr) { t.Cleanup(enlist(fd)) }))
	futile := 0
	for range 4 * maxRest {
		if solo.left == 0 {
			futile++
		}
		spin()
	}
	if futile > 16 {
		t.Errorf("%d of %d waits for a silent peer began with a spin", futile, 4*maxRest)
	}
	_, err := peer.Write([]byte{1})
	must(t, err)
	for range 2 * maxRest {
		spin()
	}
	if solo.rest != 0 || solo.left != 0 {
		t.Errorf("with input waiting, the rest is still %d", solo.rest)
	}
}
