//go:build guest

// Package guest tests iserctl against the kernel: its NBD driver, its file systems, and the iSER peers
// that others wrote. "make test-guest" runs it under QEMU, where the CPU is slow, so the disks are small.
package guest

import (
	"os"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	check(t, err)
	return b
}

// emptyImage makes a sparse file for a peer to serve.
func emptyImage(t *testing.T, r *harness.Rig, size int64) string {
	t.Helper()
	path := r.Path("peer.img")
	check(t, os.WriteFile(path, nil, 0o600))
	check(t, os.Truncate(path, size))
	return path
}
