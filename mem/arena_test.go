package mem

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newArena(t *testing.T, pages int) *Arena {
	t.Helper()
	a, err := NewArena(pages * pageSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := a.Close(); err != nil {
			t.Error(err)
		}
	})
	return a
}

func TestPageMapIsFirstFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		used := make([]bool, rapid.IntRange(1, 300).Draw(t, "pages"))
		m := newPageMap(len(used))
		mark := func(run [2]int, v bool) { copy(used[run[0]:], slices.Repeat([]bool{v}, run[1])) }
		var runs [][2]int
		for _, n := range rapid.SliceOf(rapid.IntRange(-100, 140)).Draw(t, "steps") {
			if n <= 0 {
				if len(runs) > 0 {
					i := -n % len(runs)
					if !m.free(runs[i][0], runs[i][1]) {
						t.Fatalf("free(%v) failed", runs[i])
					}
					mark(runs[i], false)
					runs = slices.Delete(runs, i, i+1)
				}
				continue
			}
			want := 0
			for want+n <= len(used) && slices.Contains(used[want:want+n], true) {
				want++
			}
			got, ok := m.claim(n)
			if ok != (want+n <= len(used)) || ok && got != want {
				t.Fatalf("claim(%d) = %d, %v, want %d", n, got, ok, want)
			}
			if ok {
				runs = append(runs, [2]int{got, n})
				mark(runs[len(runs)-1], true)
			}
		}
	})
}

func TestSmallBuffersCannotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, 4)
		held := a.TryGet(1)
		order := make(chan int, 2)
		for _, n := range []int{4 * pageSize, 512} {
			go func() {
				buf, _ := a.Get(t.Context(), n)
				order <- len(buf)
				a.Put(buf)
			}()
			synctest.Wait()
		}
		if a.TryGet(1) != nil || len(order) > 0 {
			t.Fatal("a later caller overtook one that waits")
		}
		a.Put(held)
		if first, second := <-order, <-order; first != 4*pageSize || second != 512 {
			t.Errorf("served %d, then %d", first, second)
		}
		synctest.Wait()
	})
}

func TestWaiterThatGivesUpLetsTheNextOneIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, 2)
		defer a.Put(a.TryGet(1))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() {
			if _, err := a.Get(ctx, 2*pageSize); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Get() error = %v", err)
			}
		}()
		synctest.Wait()
		buf, err := a.Get(t.Context(), 1)
		if err != nil {
			t.Fatal(err)
		}
		a.Put(buf)
	})
}

func TestBufferLargerThanTheArenaIsRefusedAtOnce(t *testing.T) {
	if _, err := newArena(t, 1).Get(t.Context(), pageSize+1); err == nil {
		t.Error("Get() took it")
	}
}

func TestArenaIsNotFreedUnderABuffer(t *testing.T) {
	a := newArena(t, 1)
	buf := a.TryGet(10)
	if a.Close() == nil || a.taken != 1 {
		t.Error("Close() ignored a buffer on loan")
	}
	buf[9] = 1
	a.Put(buf[:0])
}

func wantPanic(t *testing.T, what string, f func()) {
	t.Helper()
	defer func() {
		if recover() == nil {
			t.Errorf("%s did not panic", what)
		}
	}()
	f()
}

func TestPutOfABufferThatIsNotOnLoanPanics(t *testing.T) {
	a := newArena(t, 2)
	buf := a.TryGet(10)
	wantPanic(t, "a foreign buffer", func() { a.Put(make([]byte, 10)) })
	wantPanic(t, "a buffer's tail", func() { a.Put(buf[1:]) })
	a.Put(buf)
	wantPanic(t, "a second Put", func() { a.Put(buf) })
}

func TestLendingAllocatesNothing(t *testing.T) {
	a := newArena(t, 8)
	if n := testing.AllocsPerRun(100, func() { a.Put(a.TryGet(5000)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
