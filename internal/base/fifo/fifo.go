// Package fifo is a first-in, first-out queue for the I/O path.
package fifo

// Queue grows as needed and never shrinks, so in steady state it allocates
// nothing. The zero value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	items []T // the length is a power of two
	head  int
	len   int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.len }

// At returns item i, counted from the oldest. It is valid until the next Push or Pop.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) {
	if q.len == len(q.items) {
		grown := make([]T, max(2*q.len, 8))
		n := copy(grown, q.items[q.head:])
		copy(grown[n:], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	*q.At(q.len) = item
	q.len++
}

// Pop removes the oldest item. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var item T
	front := q.At(0)
	item, *front = *front, item
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.len--
	return item
}
