package scrub

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// pacer spaces reads out to a rate in bytes a second, or not at all if that is 0.
// Time that was not used is not made up for, so no burst follows a stall.
type pacer struct {
	rate int64

	mu      sync.Mutex
	limiter *rate.Limiter // its burst is one read, the largest so far
}

// step returns how many bytes, up to most, to read at a time for an even load.
func (p *pacer) step(most int) int {
	const readsPerSecond = 10
	if p.rate == 0 {
		return most
	}
	return int(min(p.rate/readsPerSecond, int64(most)))
}

// reserve returns when a read of n bytes may start.
func (p *pacer) reserve(n int) time.Time {
	if p.rate == 0 {
		return time.Time{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limiter == nil || n > p.limiter.Burst() {
		p.limiter = rate.NewLimiter(rate.Limit(p.rate), n)
	}
	now := time.Now()
	return now.Add(p.limiter.ReserveN(now, n).DelayFrom(now))
}

func sleepUntil(ctx context.Context, due time.Time) error {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
