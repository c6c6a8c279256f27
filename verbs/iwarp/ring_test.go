package iwarp

import (
	"math/rand/v2"
	"testing"
)

func TestRingKeepsOrderAcrossItsEnd(t *testing.T) {
	r, random := newRing[int](5), rand.New(rand.NewPCG(1, 2))
	pushed, popped := 0, 0
	for range 1000 {
		if r.empty() != (pushed == popped) || r.full() != (pushed == popped+5) {
			t.Fatalf("with %d elements, empty is %v and full is %v", pushed-popped, r.empty(), r.full())
		}
		if r.empty() || !r.full() && random.IntN(2) == 0 {
			item := r.Add()
			if *item != 0 {
				t.Fatalf("a new element holds %d", *item)
			}
			pushed++
			*item = pushed
			continue
		}
		if popped++; *r.front() != popped {
			t.Fatalf("got element %d, want %d", *r.front(), popped)
		}
		r.Drop()
	}
}
