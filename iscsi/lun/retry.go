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
	// abortRetries is how often a command that the target gave up on is repeated.
	abortRetries = 5
	// maxLosses is how often a command is sent at least, if each time its link is lost.
	maxLosses = 3
	// maxRetryTime is how long a command is repeated while the target says "later".
	maxRetryTime = 2 * time.Minute

	firstPause, longestPause = 5 * time.Millisecond, time.Second
)

// retrier decides whether a command that the target refused goes out again.
// The target has answered, so the earlier copy is no longer running.
type retrier struct {
	tries  int
	aborts int
	waited time.Duration
}

// next reports whether to send the command again, and after what pause.
func (r *retrier) next(err error) (pause time.Duration, again bool) {
	sense, _ := errors.AsType[scsi.Sense](err)
	status, _ := errors.AsType[iscsi.StatusError](err)
	r.tries++
	switch {
	case isAttention(sense) && r.tries <= promptRetries:
		return 0, true
	case sense.Key == scsi.KeyAbortedCommand && sense.Code.PIField() == 0,
		scsi.Status(status) == scsi.StatusTaskAborted:
		if r.aborts++; r.aborts > abortRetries {
			return 0, false
		}
	case !meansLater(sense, scsi.Status(status)):
		return 0, false
	}
	pause = min(max(r.waited, firstPause), longestPause)
	r.waited += pause
	return pause, r.waited <= maxRetryTime
}

// isFinalRefusal reports whether err is an answer of the target that another try would not change.
func isFinalRefusal(err error) bool {
	_, hasSense := errors.AsType[scsi.Sense](err)
	_, hasStatus := errors.AsType[iscsi.StatusError](err)
	_, again := new(retrier).next(err)
	return (hasSense || hasStatus) && !again
}

// isAttention reports whether sense is about something other than the command, which did not run.
func isAttention(sense scsi.Sense) bool { return sense.Key == scsi.KeyUnitAttention || sense.Deferred }

func meansLater(sense scsi.Sense, status scsi.Status) bool {
	const busyWithOperation, allocatingSpace, shortOfResources = 0x0407, 0x0414, 0x5503
	switch sense.Code {
	case scsi.CodeBecomingReady, scsi.CodeALUATransition, busyWithOperation, allocatingSpace, shortOfResources:
		return true
	}
	return isAttention(sense) || status == scsi.StatusBusy || status == scsi.StatusTaskSetFull
}

func isLost(err error) bool {
	_, lost := errors.AsType[*iscsi.LostError](err)
	return lost
}

// hasStatus reports whether err is that status.
func hasStatus(err error, status scsi.Status) bool { return errors.Is(err, iscsi.StatusError(status)) }

// unsupported reports whether the target does not know a command or a page.
func unsupported(err error) bool {
	sense, ok := errors.AsType[scsi.Sense](err)
	return ok && sense.Key == scsi.KeyIllegalRequest
}
