// Package fifo is a first-in, first-out queue for the I/O path.
package fifo

import "math/bits"

// Queue grows as needed and never shrinks, so in steady state it allocates
// nothing. The zero value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	items []T // the length is a power of two
	head  int
	len   int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.len }

// At returns item i, counted from the oldest. It stays there until it is removed or the queue grows.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

// Reserve makes room, so that the queue does not grow while it has at most n items.
func (q *Queue[T]) Reserve(n int) {
	if n > len(q.items) {
		grown := make([]T, 1<<bits.Len(uint(n-1)))
		moved := copy(grown, q.items[q.head:])
		copy(grown[moved:], q.items[:q.head])
		q.items, q.head = grown, 0
	}
}

// Add adds a zero item at the back, and returns it.
func (q *Queue[T]) Add() *T {
	if q.len == len(q.items) {
		q.Reserve(max(2*q.len, 8))
	}
	q.len++
	return q.At(q.len - 1)
}

// Push adds an item at the back.
func (q *Queue[T]) Push(item T) { *q.Add() = item }

// Drop removes the oldest item. The queue must not be empty.
func (q *Queue[T]) Drop() {
	var zero T
	*q.At(0) = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	if q.len--; q.len == 0 { // start over, so that a light load stays in the cache
		q.head = 0
	}
}

// Pop is Drop that returns the item.
func (q *Queue[T]) Pop() T {
	item := *q.At(0)
	q.Drop()
	return item
}
