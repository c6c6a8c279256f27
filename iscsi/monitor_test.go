package iscsi

import (
	"testing"
	"time"
)

func TestSessionsThatBeginApartTickTogether(t *testing.T) {
	const period = 600 * time.Millisecond
	start := time.Unix(1e9, 12345)
	beat := start.Add(untilBeat(start, period))
	for later := time.Duration(0); later < 3*period; later += 70 * time.Millisecond {
		wait := untilBeat(start.Add(later), period)
		if wait < 0 || wait >= period || start.Add(later+wait).Sub(beat)%period != 0 {
			t.Errorf("a session that begins %v later waits %v", later, wait)
		}
	}
}
