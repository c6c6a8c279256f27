// Package lossy passes items to a consumer that may be slow or stalled, such as a
// log. A producer never waits: what does not fit is dropped and counted.
package lossy

import (
	"sync/atomic"
	"time"
)

// Queue is safe for concurrent use.
type Queue[T any] struct {
	items   chan queued[T]
	gap     atomic.Uint64 // items dropped since the last that was queued
	closing chan struct{}
	done    chan struct{}
}

type queued[T any] struct {
	item T
	gap  uint64
}

// Start returns a queue in which backlog items can wait. A goroutine passes them to
// consume in order, each with the number that were dropped just before it.
func Start[T any](backlog int, consume func(item T, gap uint64)) *Queue[T] {
	q := &Queue[T]{items: make(chan queued[T], backlog), closing: make(chan struct{}), done: make(chan struct{})}
	go q.run(consume)
	return q
}

func (q *Queue[T]) run(consume func(T, uint64)) {
	defer close(q.done)
	for {
		select {
		case next := <-q.items:
			consume(next.item, next.gap)
		case <-q.closing:
			for range len(q.items) {
				next := <-q.items
				consume(next.item, next.gap)
			}
			return
		}
	}
}

// Put queues item, or drops it and reports false. It does not allocate.
func (q *Queue[T]) Put(item T) bool {
	gap := q.TakeGap()
	select {
	case q.items <- queued[T]{item, gap}:
		return true
	default:
		q.gap.Add(gap + 1)
		return false
	}
}

// Drop counts an item that the producer has left out.
func (q *Queue[T]) Drop() { q.gap.Add(1) }

// TakeGap returns how many items were dropped since the last that was queued. The
// next item does not count them again.
func (q *Queue[T]) TakeGap() uint64 { return q.gap.Swap(0) }

// Len returns how many items wait.
func (q *Queue[T]) Len() int { return len(q.items) }

// Close returns when the consumer has had the items that wait. Later ones may go nowhere.
func (q *Queue[T]) Close() {
	close(q.closing)
	<-q.done
}

// CloseWithin is Close, but waits no longer than grace. The consumer then goes on alone.
func (q *Queue[T]) CloseWithin(grace time.Duration) {
	close(q.closing)
	select {
	case <-q.done:
	case <-time.After(grace):
	}
}
