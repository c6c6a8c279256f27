package lun

import (
	"errors"
	"fmt"
	"math"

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

// Config says which LUN to open, and how.
type Config struct {
	// Paths leads to the target.
	Paths []iscsi.Dialer
	// Session describes the login. The Disk sets its callbacks and its memory.
	Session iscsi.Config
	// LUN is the LUN's number, or the first two bytes of its address.
	LUN      int
	PI       PIMode
	ReadOnly bool
	// Events, if set, is told what an operator should know. It is called on a
	// goroutine of its own; while it is slow, events are counted and dropped.
	Events func(Event)
}

func (c *Config) validate() error {
	switch {
	case len(c.Paths) == 0:
		return errors.New("a LUN needs at least one path")
	case c.LUN < 0 || c.LUN > math.MaxUint16:
		return fmt.Errorf("LUN %d is not between 0 and %d", c.LUN, math.MaxUint16)
	}
	return nil
}

// Errors of Open that callers branch on, with errors.Is.
var (
	ErrNoLUN = errors.New("no such LUN")
	ErrNoPI  = errors.New("the LUN has no protection information")
)
