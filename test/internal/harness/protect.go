package harness

import (
	"strings"
	"syscall"
)

// ProtectDone is in the line with which "iserctl target --protect" ends its pass.
const ProtectDone = "protecting: done"

// Log returns what the target has logged so far.
func (g *Target) Log() string { return g.stderr.String() }

// AwaitLog waits until the target has logged that text.
func (g *Target) AwaitLog(text string) {
	g.t.Helper()
	g.Await(text, func() bool { return strings.Contains(g.Log(), text) })
}

// Reload has the target look at its images again.
func (g *Target) Reload() { g.signal(syscall.SIGHUP) }
