package lun

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/iserctl/iserctl/iscsi"
)

// PIMode says whether to use protection information.
type PIMode uint8

// The PI modes.
const (
	PIAuto    PIMode = iota // use it if the LUN has it
	PIRequire               // refuse a LUN without it
	PIOff                   // never put it on the wire
)

// The limits of a Config.
const (
	MaxPaths  = 16
	MaxQueues = 16
)

// Config says which LUN to open, and how.
type Config struct {
	// Paths lead to the same LUN, the preferred one first. One carries the I/O at
	// a time: the first that is in ALUA's optimized state, or else the first that works.
	// A path on which the LUN has another target name or number is a Route.
	Paths []iscsi.Dialer
	// Spread has all optimized paths carry I/O at once, or else all that work.
	Spread bool
	// NoTransition leaves a port in standby as it is. It suits a caller that only looks,
	// since a transition moves the LUN for those who use it.
	NoTransition bool
	// Session describes the login. The Disk sets its callbacks and its memory.
	// Further sessions get ISIDs that differ from this one in the last two bytes.
	// A zero ISID stands for a random one, or with Resume for that Disk's. Only an ISID
	// that stays the same keeps a reservation key, and fences a run that left no Info.
	Session iscsi.Config
	// LUN is the LUN's number, or the first two bytes of its address.
	LUN      int
	PI       PIMode
	ReadOnly bool
	// Queues is the number of sessions that share the I/O: 1 by default, at most MaxQueues.
	Queues int
	// RecoveryTimeout is how long I/O waits for a lost connection to come back.
	// After that it fails until a login succeeds. With 0 it does not wait.
	RecoveryTimeout time.Duration
	// LoginTimeout bounds each try to connect, log in and probe after Open has
	// returned: 15 s by default.
	LoginTimeout time.Duration
	// NoPITrial leaves out the read by which Open finds ErrPIRefused.
	NoPITrial bool
	// Resume, if set, is the Info of a Disk that this one takes over from, on the
	// same paths. Open refuses another volume, and fences that Disk's writes.
	Resume *Info
	// Events, if set, is told what an operator should know. It is called on a
	// goroutine of its own; while it is slow, events are counted and dropped.
	Events func(Event)
	// Changed, if set, gets the Info whenever something in it has changed that Resume
	// needs. No change is dropped, and a new link carries no I/O before it returns, so
	// it must not wait for the Disk. It is called during Open too, one call at a
	// time; until a login has succeeded, only WritesLost and Registration are set.
	Changed func(Info)
}

func (c *Config) validate() error {
	switch {
	case len(c.Paths) == 0 || len(c.Paths) > MaxPaths:
		return fmt.Errorf("a LUN needs 1 to %d paths, not %d", MaxPaths, len(c.Paths))
	case c.Queues < 0 || c.Queues > MaxQueues:
		return fmt.Errorf("a LUN can have 1 to %d queues, not %d", MaxQueues, c.Queues)
	case c.LoginTimeout < 0:
		return errors.New("the login timeout cannot be negative")
	}
	for _, p := range c.Paths {
		if n := c.route(p).LUN; n < 0 || n > math.MaxUint16 {
			return fmt.Errorf("LUN %d is not between 0 and %d", n, math.MaxUint16)
		}
	}
	return nil
}

// Errors of Open that callers branch on, with errors.Is.
var (
	ErrNoLUN = errors.New("no such LUN")
	ErrNoPI  = errors.New("the LUN has no protection information")
)
