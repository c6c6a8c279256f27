package store

import (
	"testing"
	"testing/synctest"
)

// ask requests a range and returns the channel that gets the slot.
func ask(l *rangeLock, r request) chan int {
	granted := make(chan int, 1)
	r.wait = true
	go func() {
		slot, _ := l.lock(r)
		granted <- slot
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
		slot := <-writer
		if synctest.Wait(); len(late) != 0 {
			t.Fatal("a reader got in beside the writer")
		}
		l.unlock(slot)
		<-late
	})
}

func TestRequestWaitsForAFreeSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l rangeLock
		l.init()
		for want := range slots {
			if slot, ok := l.lock(request{end: 1}); !ok || slot != want {
				t.Fatalf("got slot %d, %v; want %d", slot, ok, want)
			}
		}
		if _, ok := l.lock(request{end: 1}); ok {
			t.Fatal("a slot was given out twice")
		}
		waiting := ask(&l, request{end: 1})
		l.unlock(5)
		if slot := <-waiting; slot != 5 {
			t.Errorf("got slot %d", slot)
		}
	})
}
