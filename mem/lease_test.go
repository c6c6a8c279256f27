package mem

import (
	"testing"

	"github.com/iserctl/iserctl/verbs"
)

// region counts the uses that have been finished.
type region struct {
	index    verbs.Key
	finished int
}

func (r *region) Map(m *verbs.Mapping) (verbs.Window, error) {
	return verbs.Window{Key: r.index<<8 | verbs.Key(m.Tag)}, nil
}

func (r *region) Finish() verbs.Status {
	r.finished++
	return verbs.Status{}
}

var mapping verbs.Mapping

func mustMap(t *testing.T, l *Lease) verbs.Key {
	t.Helper()
	if _, err := l.Map(&mapping, 1); err != nil {
		t.Fatal(err)
	}
	return l.Window().Key
}

func newLease() (*Lease, *region) {
	r := &region{index: 1}
	return NewPool([]verbs.Region{r}).Get(), r
}

func TestRegionsExistUpFrontAndAUseAllocatesNothing(t *testing.T) {
	p := NewPool([]verbs.Region{&region{index: 1}, &region{index: 2}})
	a, b := p.Get(), p.Get()
	if a.Region() == b.Region() || p.Get() != nil {
		t.Fatal("the pool does not lend each region once")
	}
	p.Put(a)
	if n := testing.AllocsPerRun(100, func() {
		l := p.Get()
		key := mustMap(t, l)
		l.Posted()
		l.Revoked(key)
		l.Finish()
		p.Put(l)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestValidKeyIsNotRegisteredAndFreeKeyIsNotInvalidated(t *testing.T) {
	l, _ := newLease()
	wantPanic(t, "invalidating a free key", func() { l.Invalidate(1) })
	mustMap(t, l)
	l.Posted()
	wantPanic(t, "mapping a valid key", func() { mustMap(t, l) })
	l.Invalidate(1)
	wantPanic(t, "a second invalidation", func() { l.Invalidate(1) })
}

func TestTagRisesByOneAndWraps(t *testing.T) {
	l, _ := newLease()
	for use := 1; use <= 300; use++ {
		key := mustMap(t, l)
		if want := verbs.Key(0x100 | use%256); key != want {
			t.Fatalf("use %d has key %#x, want %#x", use, key, want)
		}
		l.Posted()
		l.Revoked(key)
		l.Finish()
	}
}

func TestAbandonedChainCommitsNothing(t *testing.T) {
	l, _ := newLease()
	abandoned := mustMap(t, l)
	if l.Revoked(abandoned) {
		t.Error("a key that was never posted counts as valid")
	}
	l.Finish()
	if key := mustMap(t, l); key != abandoned {
		t.Errorf("the key moved from %#x to %#x without a post", abandoned, key)
	}
}

func TestOnlyTheCurrentKeyCanBeRevokedAndOnlyOnce(t *testing.T) {
	l, _ := newLease()
	key := mustMap(t, l)
	l.Posted()
	if l.Revoked(key-1) || l.Revoked(key+0x100) || !l.Revoked(key) || l.Revoked(key) {
		t.Error("Revoked took a wrong key, or not the right one")
	}
}

func TestStatusIsReadOnlyAfterTheKeyIsDead(t *testing.T) {
	l, r := newLease()
	mustMap(t, l)
	l.Posted()
	wantPanic(t, "finishing a valid key", func() { l.Finish() })
	if wr := l.Invalidate(7); !wr.Signal || wr.ID != 7 {
		t.Errorf("the invalidation cannot be awaited: %+v", wr)
	}
	wantPanic(t, "finishing before the completion", func() { l.Finish() })
	l.Invalidated()
	if l.Finish(); r.finished != 1 {
		t.Errorf("the region was finished %d times", r.finished)
	}
}
