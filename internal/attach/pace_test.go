package attach

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestLogoutsTakeTurnsUnlessTheyHang(t *testing.T) {
	for each, want := range map[time.Duration][]int{
		3 * time.Second: {0, 0, 3, 3, 6, 6, 9, 9, 12},
		time.Hour:       {0, 0, 10, 10, 20, 20, 20, 20, 30},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, began := time.Now(), make([]int, len(want))
			paced(len(began), 2, 10*time.Second, func(i int) {
				began[i] = int(time.Since(start).Seconds())
				time.Sleep(each)
			})
			if !slices.Equal(began, want) {
				t.Errorf("taking %v each, they began at %v s, want %v", each, began, want)
			}
		})
	}
}
