// Package peer starts the iSER and SCSI software that others wrote: Linux's
// target (LIO), tgt and the kernel's initiator. It works only in the guest.
// Whatever a test starts is taken down again when that test ends.
package peer

import (
	"os"
	"testing"
)

// Initiator is the name under which the peers expect to be visited.
const Initiator = "iqn.2026-12.test:initiator"

// SIW returns the guest's address on its soft iWARP device.
func SIW(t testing.TB) string { return labValue(t, "LAB_SIW") }

// RXE returns the guest's address on its soft RoCE device.
func RXE(t testing.TB) string { return labValue(t, "LAB_RXE") }

// labValue also keeps a stray "go test -tags guest" from reconfiguring a real machine.
func labValue(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("$%s is not set, so this is not the guest; run \"make test-guest\"", name)
	}
	return value
}
