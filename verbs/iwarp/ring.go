package iwarp

// ring is a queue of fixed capacity. An element stays where it is until pop.
type ring[T any] struct {
	items   []T
	head, n int
}

func newRing[T any](capacity int) ring[T] { return ring[T]{items: make([]T, capacity)} }

func (r *ring[T]) empty() bool { return r.n == 0 }
func (r *ring[T]) full() bool  { return r.n == len(r.items) }
func (r *ring[T]) front() *T   { return &r.items[r.head] }

// push appends a zero element to a ring that is not full, and returns it.
func (r *ring[T]) push() *T {
	i := r.head + r.n
	if i >= len(r.items) {
		i -= len(r.items)
	}
	r.n++
	return &r.items[i]
}

func (r *ring[T]) pop() {
	var zero T
	r.items[r.head] = zero
	r.head++
	r.n--
	// An empty ring starts over, so that a light load stays in the cache.
	if r.n == 0 || r.head == len(r.items) {
		r.head = 0
	}
}
