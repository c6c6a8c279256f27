package fifo

import (
	"testing"

	"pgregory.net/rapid"
)

func TestQueueKeepsOrderWhileItGrowsAndWraps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[int]
		pushed, popped := 0, 0
		for _, step := range rapid.SliceOf(rapid.IntRange(-9, 12)).Draw(t, "steps") {
			for ; step > 0; step-- {
				q.Push(pushed)
				pushed++
			}
			for ; step < 0 && popped < pushed; step++ {
				if got := q.Pop(); got != popped {
					t.Fatalf("Pop() = %d, want %d", got, popped)
				}
				popped++
			}
			if q.Len() != pushed-popped || q.Len() > 0 && *q.At(q.Len() - 1) != pushed-1 {
				t.Fatalf("the queue does not hold %d to %d", popped, pushed-1)
			}
		}
	})
}
