package lun

import (
	"errors"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	// promptRetries is how many unit attentions in a row are answered by sending
	// the command again at once. A target may have a few queued.
	promptRetries = 8
	// fewRetries is how often a command that the target gave up on is repeated.
	fewRetries = 5
	// maxLosses is how often a command is sent at least, if each time its link is lost.
	maxLosses = 3
	// maxRetryTime is how long a refused command is repeated, whatever the answers are.
	// Linux allows as much: six times a command's 30 s.
	maxRetryTime = 3 * time.Minute
	// patience is how long a path may say "later" while another is ready.
	patience = 5 * time.Second
	// longPatience is how long it may while another is in standby. Linux gives a transition as long.
	longPatience = time.Minute

	firstPause, longestPause = 5 * time.Millisecond, time.Second
)

// retrier decides whether a command that the target refused goes out again.
// The target has answered, so the earlier copy is no longer running.
type retrier struct {
	tries   int // that were refused
	counted int // of those, the ones that count against fewRetries
	// spent is the time of the pauses and of the tries since the first refusal. The wait
	// for a link is not in it, since the recovery timeout bounds that.
	spent    time.Duration
	arrived  time.Duration // spent when the command came to this path
	resentAt time.Time
}

// resend is called as the command goes out again.
func (r *retrier) resend() {
	if r.tries > 0 || r.spent > 0 {
		r.resentAt = time.Now()
	}
}

// next takes in a refusal, and reports whether to send the command again, and after what pause.
func (r *retrier) next(to *reaction) (pause time.Duration, again bool) {
	if r.tries++; !r.resentAt.IsZero() {
		r.spent, r.resentAt = r.spent+time.Since(r.resentAt), time.Time{}
	}
	if to.repeat == fewTimes {
		r.counted++
	}
	switch {
	case !r.hasTime(), to.repeat == never, to.repeat == fewTimes && r.counted > fewRetries:
		return 0, false
	case to.repeat == atOnce && r.tries <= promptRetries:
		return 0, true
	}
	pause = min(max(r.spent-r.arrived, firstPause), longestPause, maxRetryTime-r.spent)
	r.spent += pause
	return pause, true
}

func (r *retrier) hasTime() bool { return r.spent < maxRetryTime }

// wantsOtherPath reports whether a ready path would be better than what next has just said.
func (r *retrier) wantsOtherPath(to *reaction, again bool) bool {
	return to.move && r.hasTime() && (!again || to.moveFirst || to.repeat != fewTimes && r.spent-r.arrived > patience)
}

// wantsTransition is wantsOtherPath for a path in standby, which is the last resort.
func (r *retrier) wantsTransition(to *reaction, again bool) bool {
	return to.move && r.hasTime() && (!again || r.spent-r.arrived > longPatience)
}

// moved gives the command a new start on another path, but no more time.
func (r *retrier) moved() { r.tries, r.counted, r.arrived = 0, 0, r.spent }

// saidLater reports whether l was left for an answer that would have been waited for on the only path.
func (l *link) saidLater() bool {
	cause, refused := errors.AsType[cannotServeError](l.cause())
	return refused && reactionTo(cause).repeat >= byTime
}

func isLost(err error) bool {
	_, lost := errors.AsType[*iscsi.LostError](err)
	return lost
}

// hasStatus reports whether err is that status.
func hasStatus(err error, status scsi.Status) bool { return errors.Is(err, iscsi.StatusError(status)) }
