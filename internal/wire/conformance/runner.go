package conformance

import (
	"context"
	"time"
)

// TB is the part of testing.TB that the helpers use.
type TB interface {
	Helper()
	Error(args ...any)
	Errorf(format string, args ...any)
	Fatal(args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

// T is what runs a Case.
type T interface {
	TB
	// Run runs a part of the case, and its cleanups.
	Run(name string, part func(T))
}

// Patience is how long a test waits for an event, unless its TB has a method
// of this name. It allows for an emulated CPU.
const Patience = 30 * time.Second

func patience(t TB) time.Duration {
	if own, ok := t.(interface{ Patience() time.Duration }); ok {
		return own.Patience()
	}
	return Patience
}
