package nbd

import (
	"maps"
	"time"

	"github.com/iserctl/iserctl/block"
)

// repeatTimeout is ample for the driver to repeat a request on a new socket.
const repeatTimeout = 10 * requestTimer

// unreported holds the failures that a device's driver may not have heard of before
// its socket ended. It repeats those requests, and they fail again without the
// Disk: that reports lost writes only once, and may take minutes to give up.
// Cookies change with each sending, so a request is known by what it asks.
type unreported map[requestKey]status

type requestKey struct {
	op        block.Op
	off, size int64
}

func (s *slot) key() requestKey { return requestKey{s.Op, s.Off, s.Size} }

// keepFailures is for replies that will never be sent.
func (r *replier) keepFailures(slots []*slot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range slots {
		if s.status != statusOK {
			r.unreported[s.key()] = s.status
		}
	}
}

// doubtLastFlush is for a driver that may have stopped reading at any reply. It
// has one flush under way at a time, so only the last is in doubt.
func (r *replier) doubtLastFlush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lastFlush != statusOK {
		r.unreported[requestKey{op: block.OpFlush}] = r.lastFlush
	}
}

func (r *replier) owesFlushError() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unreported[requestKey{op: block.OpFlush}] != statusOK
}

// repeatFailure returns the failure that s has coming, or statusOK, and whether any
// is left. began is when the socket did. Only a flush's is kept for ever.
func (r *replier) repeatFailure(s *slot, began time.Time) (st status, more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(began) > repeatTimeout {
		maps.DeleteFunc(r.unreported, func(k requestKey, _ status) bool { return k.op != block.OpFlush })
	}
	st = r.unreported[s.key()]
	delete(r.unreported, s.key())
	return st, len(r.unreported) > 0
}
