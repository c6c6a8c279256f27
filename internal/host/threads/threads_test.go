package threads

import (
	"runtime"
	"testing"
)

// limitOn calls limit as if the process had that many cores, until the test ends.
func limitOn(t *testing.T, n, busy int) {
	t.Setenv("GOMAXPROCS", "")
	runtime.GOMAXPROCS(n)
	cores = firstGOMAXPROCS()
	t.Cleanup(runtime.SetDefaultGOMAXPROCS)
	Fit(busy, false)
}

func TestProcessTakesAShareOfTheCores(t *testing.T) {
	for _, tc := range [][3]int{{1, 2, 1}, {2, 2, 1}, {8, 2, 2}, {8, 32, 4}} {
		if limitOn(t, tc[0], tc[1]); runtime.GOMAXPROCS(0) != tc[2] {
			t.Errorf("%d cores and %d busy goroutines give %d threads", tc[0], tc[1], runtime.GOMAXPROCS(0))
		}
	}
	t.Setenv("GOMAXPROCS", "3")
	runtime.GOMAXPROCS(3)
	if alone := limit(2); runtime.GOMAXPROCS(0) != 3 || alone {
		t.Error("the user's GOMAXPROCS was overruled")
	}
}

func TestSleepersDoNotCountAgainstTheShare(t *testing.T) {
	limitOn(t, 2, 2)
	if AddSleepers(2); runtime.GOMAXPROCS(0) != 3 {
		t.Errorf("one busy thread and two sleepers give %d", runtime.GOMAXPROCS(0))
	}
}

func TestFittingAgainTakesTheSameShare(t *testing.T) {
	limitOn(t, 16, 32)
	if limit(32); runtime.GOMAXPROCS(0) != 8 {
		t.Errorf("16 cores give %d threads the second time", runtime.GOMAXPROCS(0))
	}
}
