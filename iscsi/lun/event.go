package lun

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/base/lossy"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// EventKind is the subject of an Event.
type EventKind uint8

// The kinds of event.
const (
	EventPIError          EventKind = iota + 1 // Err is a *PIError
	EventCommandFailed                         // a request failed for another reason
	EventConnectionLost                        // the sessions on Portal have ended, or are being left
	EventReconnectFailed                       // a try at Portal failed; repeats are left out
	EventGaveUp                                // the recovery timeout has passed
	EventReconnected                           // I/O goes on through Portal
	EventPathChanged                           // Disk.Paths has news about Portal
	EventWritesLost                            // acknowledged writes may be gone, so the next flush will fail
	EventResized                               // the LUN has grown
	EventSessionContested                      // another initiator seems to log in with our name and ISID
	EventFencedByReset                         // a login could not end an earlier Disk's sessions, so the LUN is reset
	EventPIAdded                               // the LUN had no PI at Open and has it now, which only a new Disk can use
	EventPathActivated                         // no path was ready, so the target was asked to make Portal's port group active
	EventKeyLost                               // the reservation key is no longer registered, and the Disk will not register it again
	EventKeyRefused                            // a session could not be given that key, so the first session carries all I/O
	EventSpaceLow                              // the target warns that the thin LUN is nearly out of space
)

// Event is something that an operator should know.
type Event struct {
	Kind   EventKind
	Portal string
	Err    error
	// State is what an EventPathChanged has found, and so is Access if the path is ready or in standby.
	State  PathState
	Access scsi.AccessState
}

// Planned reports whether the Disk has left a path that works, for a better one or for a reservation.
func (e Event) Planned() bool {
	return e.Kind == EventConnectionLost && (errors.Is(e.Err, errBetterPath) || errors.Is(e.Err, errExclusive))
}

// PIError reports the first block of a command that failed a protection check.
type PIError struct {
	LBA   uint64
	Field pi.Field
	// Expected is what the field should hold, which for the guard is the CRC of
	// the data. Actual is what the tuple holds. They are known if HasValues.
	Expected, Actual uint32
	HasValues        bool
	Write            bool // it is a write, and not a read
	ByTarget         bool // the target found it, and not the initiator
	// OnArrival says that the caller's tuple was wrong when the write was submitted.
	// Nothing of that write was sent.
	OnArrival bool
}

func (e *PIError) Error() string {
	finder, op := "initiator", "read"
	if e.ByTarget {
		finder = "target"
	}
	if e.Write {
		op = "write"
	}
	text := fmt.Sprintf("the %s found a wrong %v in a %s of LBA %d", finder, e.Field, op, e.LBA)
	if e.OnArrival {
		text += " as it came from the application"
	}
	if !e.HasValues {
		return text
	}
	text += fmt.Sprintf(": expected %#04x, actual %#04x", e.Expected, e.Actual)
	if e.Actual == 0 && !e.Write {
		text += " (some targets leave all-zero PI on blocks that were never written)"
	}
	return text
}

// eventBacklog is how many events wait for a slow listener.
const eventBacklog = 1024

// reporter takes events off the I/O path, which must never wait for a log.
type reporter struct {
	events  *lossy.Queue[Event]
	dropped atomic.Uint64
}

func newReporter(listen func(Event)) *reporter {
	return &reporter{events: lossy.Start(eventBacklog, func(e Event, _ uint64) {
		if listen != nil {
			listen(e)
		}
	})}
}

func (r *reporter) report(e Event) {
	if !r.events.Put(e) {
		r.dropped.Add(1)
	}
}

// listenerGrace bounds the wait for the listener, which may itself be the caller.
const listenerGrace = time.Second

// close lets the listener have the last events.
func (r *reporter) close() { r.events.CloseWithin(listenerGrace) }
