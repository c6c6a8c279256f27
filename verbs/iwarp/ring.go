package iwarp

import "github.com/iserctl/iserctl/internal/base/fifo"

// ring is a queue of fixed capacity, so an element stays where it is until it is dropped.
type ring[T any] struct {
	fifo.Queue[T]
	capacity int
}

func newRing[T any](capacity int) ring[T] {
	r := ring[T]{capacity: capacity}
	r.Reserve(capacity)
	return r
}

func (r *ring[T]) empty() bool { return r.Len() == 0 }
func (r *ring[T]) full() bool  { return r.Len() == r.capacity }

// front returns the oldest element, or a zero one if there is none.
func (r *ring[T]) front() *T { return r.At(0) }
