// Package poll waits for what another process does and sends no word of.
package poll

import (
	"context"
	"time"
)

// Interval is the time between two looks.
const Interval = 10 * time.Millisecond

// Until calls done until it is true, and reports whether that came about in time.
func Until(ctx context.Context, limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(Interval):
		}
	}
	return true
}
