package harness

import "testing"

// NewWithProgram is New for a rig that runs another program than the checkout's
// iserctl: one that was installed, or a shell.
func NewWithProgram(t testing.TB, program string) *Rig {
	t.Helper()
	r := New(t)
	r.binary = func() (string, error) { return program, nil }
	return r
}
