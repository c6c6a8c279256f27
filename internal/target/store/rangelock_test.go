package store

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

func (l *rangeLock) idle() bool {
	for i := range l.stripes {
		if len(l.stripes[i].line) > 0 {
			return false
		}
	}
	return true
}

// ask requests a range and returns the channel that gets the grant.
func ask(l *rangeLock, r request) chan grant {
	granted := make(chan grant, 1)
	r.wait = true
	go func() {
		g, _ := l.lock(r)
		granted <- g
	}()
	synctest.Wait()
	return granted
}

func TestReadersShareButDoNotOvertakeAWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l rangeLock
		l.init()
		first, second := <-ask(&l, request{lba: 0, end: 8}), <-ask(&l, request{lba: 4, end: 12})
		writer := ask(&l, request{lba: 7, end: 9, write: true})
		late := ask(&l, request{lba: 8, end: 16})
		l.unlock(second)
		if synctest.Wait(); len(writer)+len(late) != 0 {
			t.Fatal("granted while a reader holds the writer's block")
		}
		l.unlock(first)
		held := <-writer
		if synctest.Wait(); len(late) != 0 {
			t.Fatal("a reader got in beside the writer")
		}
		l.unlock(held)
		<-late
	})
}

func TestWriteWaitsForAFreeSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l rangeLock
		l.init()
		write := func(lba uint64) request { return request{lba: lba, end: lba + 1, write: true} }
		held := map[int]grant{}
		for i := range uint64(slots) {
			g, _ := l.lock(write(100 * i))
			held[g.slot] = g
		}
		if _, ok := l.lock(write(1)); ok || len(held) != slots {
			t.Fatal("a slot was given out twice")
		}
		read, ok := l.lock(request{lba: 1, end: 2})
		if !ok {
			t.Fatal("a read from the cache needs no slot")
		}
		l.unlock(read)
		waiting := ask(&l, write(1))
		l.unlock(held[5])
		if g := <-waiting; g.slot != 5 {
			t.Errorf("got slot %d", g.slot)
		}
	})
}

// Each block is a plain variable, so the race detector also sees a grant that is too early.
func TestRangesExcludeEachOtherAcrossStripes(t *testing.T) {
	var l rangeLock
	l.init()
	const step = stripeBlocks / 2
	var owners [2*stripes + 8]uint64 // one for each step, round all stripes and a little further
	var wg sync.WaitGroup
	for me := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(me, 0))
			for range 300 {
				first := (uint64(len(owners)) - 12 + random.Uint64N(20)) % uint64(len(owners))
				mine := owners[first:min(first+1+random.Uint64N(6), uint64(len(owners)))]
				r := request{lba: first * step, end: (first + uint64(len(mine))) * step, write: random.IntN(2) == 0, wait: random.IntN(4) > 0}
				if random.IntN(20) == 0 {
					r.lba, r.end, mine = 0, math.MaxUint64, owners[:]
				}
				g, ok := l.lock(r)
				if !ok {
					continue
				}
				for i := range mine {
					if mine[i] != 0 {
						t.Errorf("%+v was granted beside a writer", r)
					} else if r.write {
						mine[i] = me + 1
					}
				}
				if runtime.Gosched(); r.write {
					clear(mine)
				}
				l.unlock(g)
			}
		})
	}
	if wg.Wait(); !l.idle() {
		t.Error("a request is left in line")
	}
}
