package attach

import (
	"sync"
	"time"
)

// logoutsAtOnce is few enough that each process gets the CPU before it is taken for unresponsive.
const logoutsAtOnce = 64

// paced calls f for 0 to n-1, atOnce at a time. Whenever none has returned for patience,
// it allows twice as many, so that those which hang hold up the rest only briefly.
func paced(n, atOnce int, patience time.Duration, f func(i int)) {
	var running sync.WaitGroup
	done, free := make(chan struct{}, n), atOnce
	for i := range n {
		if free == 0 {
			select {
			case <-done:
				free = 1
			case <-time.After(patience):
				free, atOnce = atOnce, 2*atOnce
			}
		}
		free--
		running.Go(func() {
			f(i)
			done <- struct{}{}
		})
	}
	running.Wait()
}
