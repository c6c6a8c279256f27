package lossy

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// stalled returns a queue with room for two, whose consumer holds item "a" until resume is closed.
func stalled() (q *Queue[string], resume chan struct{}, seen *[]string) {
	resume, seen = make(chan struct{}), new([]string)
	q = Start(2, func(item string, gap uint64) {
		<-resume
		*seen = append(*seen, fmt.Sprint(gap, item))
	})
	q.Put("a")
	synctest.Wait()
	return q, resume, seen
}

func TestEachDroppedItemIsCountedOnceInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, resume, seen := stalled()
		q.Drop()
		if got := []bool{q.Put("b"), q.Put("c"), q.Put("x"), q.Put("y")}; !slices.Equal(got, []bool{true, true, false, false}) || q.Len() != 2 {
			t.Errorf("queued %v, and %d wait", got, q.Len())
		}
		close(resume)
		synctest.Wait()
		q.Put("d")
		q.Drop()
		q.Close()
		if gap := q.TakeGap(); gap != 1 || !slices.Equal(*seen, []string{"0a", "1b", "0c", "2d"}) {
			t.Errorf("got %v, and then a gap of %d", *seen, gap)
		}
	})
}

func TestAStalledConsumerCostsOnlyTheGraceAndStillGetsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, resume, seen := stalled()
		q.Put("b")
		start := time.Now()
		if q.CloseWithin(time.Second); time.Since(start) != time.Second {
			t.Errorf("it took %v", time.Since(start))
		}
		close(resume)
		synctest.Wait()
		q.Put("late")
		synctest.Wait()
		if !slices.Equal(*seen, []string{"0a", "0b"}) {
			t.Errorf("got %v", *seen)
		}
	})
}

func TestPutDoesNotAllocate(t *testing.T) {
	q := Start(8, func(string, uint64) {})
	defer q.Close()
	if n := testing.AllocsPerRun(1000, func() { q.Put("item") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
