// Package verbstest runs the conformance cases of the verbs seam as tests, and
// has the helpers of package conformance for tests that need connected ends.
package verbstest

import (
	"testing"

	"github.com/iserctl/iserctl/internal/wire/conformance"
	"github.com/iserctl/iserctl/verbs"
)

// Options names what a provider lacks beyond what its Caps say.
type Options conformance.Options

// Run tests a provider that lacks nothing. listenAddr is an address of this
// machine that it serves, with port 0.
func Run(t *testing.T, p verbs.Provider, listenAddr string) { Options{}.Run(t, p, listenAddr) }

// Run tests a provider against the contract of package verbs, but for its known limits.
func (o Options) Run(t *testing.T, p verbs.Provider, listenAddr string) {
	for _, c := range conformance.Options(o).Cases(p, listenAddr, conformance.Caps(t, p, listenAddr)) {
		if c.Limit == "" {
			test{t}.Run(c.Name, c.Run)
		}
	}
}

type test struct{ *testing.T }

func (t test) Run(name string, part func(conformance.T)) {
	t.T.Run(name, func(t *testing.T) { part(test{t}) })
}

// Patience is how long a test waits for an event.
const Patience = conformance.Patience

type (
	// End is one end of a connection.
	End = conformance.End
	// Recorder is a Handler that keeps its events.
	Recorder = conformance.Recorder
	// Side describes one end for Connect.
	Side = conformance.Side
)

// See package conformance.
var (
	Accept      = conformance.Accept
	Connect     = conformance.Connect
	Join        = conformance.Join
	Listen      = conformance.Listen
	NewRecorder = conformance.NewRecorder
	Open        = conformance.Open
	Pattern     = conformance.Pattern
	Resolve     = conformance.Resolve
	Send        = conformance.Send
	Sink        = conformance.Sink
	Source      = conformance.Source
)
