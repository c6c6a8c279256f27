package wirebuf

import (
	"sync/atomic"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// TailPoster is a verbs.Conn in software that can gather a payload straight into its frames,
// with no region and no key.
type TailPoster interface {
	// PostTail is Post for one Send or Write without a Region, whose payload is Local and
	// then all of tail. It borrows tail until that is Taken, or the link has Closed.
	PostTail(wr *verbs.WR, tail *Tail) error
}

// Tail is an outbound View that a TailPoster takes once, in order, on any goroutine.
type Tail struct {
	view  View
	taken atomic.Bool
}

// Reset is that of a View. The stream must not be empty.
func (t *Tail) Reset(data [][]byte, offset int, tuples []byte, sig *pi.Signature, moreTuples ...[]byte) error {
	t.taken.Store(false)
	return t.view.Reset(data, offset, tuples, sig, moreTuples...)
}

// Len returns the length of the stream.
func (t *Tail) Len() int { return t.view.length }

// Stride returns the wire bytes of a block, or 0 without a signature.
func (t *Tail) Stride() int { return t.view.wireStride }

// Take is View.GatherSum. Whoever takes the last byte must not touch t again.
func (t *Tail) Take(dst []byte, off int, sum uint32) uint32 {
	sum = t.view.GatherSum(dst, off, sum)
	if off+len(dst) == t.view.length {
		t.taken.Store(true)
	}
	return sum
}

// Copy takes all of t into dst and finishes it, for a connection that is no TailPoster.
func (t *Tail) Copy(dst []byte) pi.Result {
	t.view.Gather(dst, 0)
	return t.view.Finish()
}

// Taken reports whether the last byte has been taken.
func (t *Tail) Taken() bool { return t.taken.Load() }

// Finish is that of a View. Call it once t is Taken.
func (t *Tail) Finish() pi.Result { return t.view.Finish() }
