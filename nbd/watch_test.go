package nbd

import "testing"

func TestSlowRequestsAreAnsweredInTheEnd(t *testing.T) {
	const slow = 40 // turns of the timer
	var m stallMeter
	stallsAfter := func() (ticks int) {
		m = stallMeter{stalls: m.stalls}
		for ticks = 1; ticks <= slow; ticks++ { // a quick request is answered first
			if m.tick(progress{answered: 1, pending: 32}, func() int { return 0 }) {
				m.stalls++
				break
			}
		}
		return ticks
	}
	for try := 1; stallsAfter() <= slow; try++ {
		if try > 4 {
			t.Fatal("they are taken back again and again")
		}
	}
	for range calmTicks + 1 {
		m.tick(progress{answered: 2}, nil)
	}
	if got := stallsAfter(); got != stallTicks+1 {
		t.Errorf("after a calm time a stall takes %d turns", got)
	}
}
