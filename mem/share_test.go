package mem

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
)

func TestShareLendsItsPagesAgainWithoutTheArena(t *testing.T) {
	a := newArena(t, 1024)
	s, _ := a.NewShare(), a.NewShare()
	cycle := func() {
		large, small := s.TryGet(100*pageSize), s.TryGet(1)
		s.Put(large)
		s.Put(small)
	}
	cycle()
	a.mu.Lock() // a Share that needs it hangs
	defer a.mu.Unlock()
	if n := testing.AllocsPerRun(10, cycle); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestWholeArenaFitsWhateverTheSharesKeep(t *testing.T) {
	a := newArena(t, 256)
	one, other := a.NewShare(), a.NewShare()
	for _, to := range []interface {
		TryGet(int) []byte
		Put([]byte)
	}{a, one} {
		one.Put(one.TryGet(1))
		other.Put(other.TryGet(1))
		all := to.TryGet(256 * pageSize)
		if all == nil {
			t.Fatalf("%T lacks room while nothing is on loan", to)
		}
		to.Put(all)
	}
}

func TestBusyShareDoesNotStarveAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, 256)
		busy, patient := a.NewShare(), a.NewShare()
		first, second := busy.TryGet(1), busy.TryGet(1)
		var all []byte
		go func() { all, _ = patient.Get(t.Context(), 256*pageSize) }()
		synctest.Wait()
		if busy.Put(first); busy.TryGet(1) != nil {
			t.Fatal("a Share lent a page that another waits for")
		}
		busy.Put(second)
		synctest.Wait()
		patient.Put(all)
		busy.Put(busy.TryGet(1))
	})
}

func TestShareThatNeverWaitsLeavesRoomForTheOthers(t *testing.T) {
	a := newArena(t, 1024)
	greedy, other := a.NewShare(), a.NewShare()
	taken := 0
	for buf := greedy.TryGet(64 * pageSize); buf != nil; buf = greedy.TryGet(64 * pageSize) {
		defer greedy.Put(buf)
		taken += 64
	}
	buf := other.TryGet(400 * pageSize)
	if buf == nil || taken < 512 {
		t.Fatalf("one Share took %d pages of 1024, and the other got %d bytes", taken, len(buf))
	}
	other.Put(buf)
}

func TestBufferGoesBackOnceAndToItsLender(t *testing.T) {
	a := newArena(t, 256)
	s, other := a.NewShare(), a.NewShare()
	refuses := func(name string, put func([]byte), buf []byte) {
		defer func() {
			if recover() == nil {
				t.Errorf("%s took it", name)
			}
		}()
		put(buf)
	}
	buf := s.TryGet(1)
	refuses("the Arena", a.Put, buf)
	refuses("another Share", other.Put, buf)
	if a.Close() == nil {
		t.Fatal("the Arena closed under a loan")
	}
	s.Put(buf)
	refuses("a second Put", s.Put, buf)
}

func TestSharesNeverLendAPageTwice(t *testing.T) {
	a := newArena(t, 200)
	var wg sync.WaitGroup
	for i := range uint64(3) {
		s := a.NewShare()
		for j := range uint64(2) {
			wg.Go(func() {
				random, mark := rand.New(rand.NewPCG(i, j)), byte(2*i+j)
				for range 300 {
					buf, err := s.Get(t.Context(), 1+random.IntN(pageSize<<random.IntN(8)))
					if err != nil {
						t.Error(err)
						return
					}
					for off := 0; off < len(buf); off += pageSize {
						buf[off] = mark
					}
					for off := 0; off < len(buf); off += pageSize {
						if buf[off] != mark {
							t.Error("two hold one page")
						}
					}
					s.Put(buf)
				}
			})
		}
	}
	wg.Wait()
}
