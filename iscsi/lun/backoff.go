package lun

import (
	"context"
	"errors"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// The pause between tries doubles from firstRetry to longestRetry. After a
// refusal that only an operator can mend, it is refusedRetry.
const firstRetry, longestRetry, refusedRetry = 5 * time.Millisecond, 400 * time.Millisecond, 5 * time.Second

// backoff spaces out the tries at a path.
type backoff struct{ pause time.Duration }

// wait pauses after err, until ctx ends or news comes.
func (b *backoff) wait(ctx context.Context, err error, news <-chan struct{}) {
	longest := longestRetry
	if needsOperator(err) {
		b.pause, longest = refusedRetry, refusedRetry
	}
	b.waitUpTo(ctx, longest, news)
}

func (b *backoff) waitUpTo(ctx context.Context, longest time.Duration, news <-chan struct{}) {
	b.pause = min(max(2*b.pause, firstRetry), longest)
	select {
	case <-ctx.Done():
	case <-news:
	case <-time.After(b.pause):
	}
}

// needsOperator reports whether trying again at once would only fill the target's log.
func needsOperator(err error) bool {
	refusal, refused := errors.AsType[*iscsi.LoginError](err)
	return refused && (refusal.Status == pdu.LoginAuthFailed || refusal.Status == pdu.LoginForbidden) ||
		errors.Is(err, ErrDifferentLUN) || errors.Is(err, iscsi.ErrTargetProof)
}
