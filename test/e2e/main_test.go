// Package e2e tests the iserctl binary through its NBD socket, which takes neither root nor a kernel module.
package e2e

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// forEachFormat runs a test on each format that has PI.
func forEachFormat(t *testing.T, test func(*testing.T, *harness.Rig, harness.Format)) {
	for _, f := range harness.ProtectedFormats {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			test(t, harness.New(t), f)
		})
	}
}
