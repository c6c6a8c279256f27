package e2e

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestDemoNeedsNoOtherProgram(t *testing.T) {
	r := harness.New(t)
	r.Env = []string{"PATH="}
	r.Demo("input/output error", "--vhost-scsi")
}

func TestDemoUsesFioWhereItIsInstalled(t *testing.T) {
	harness.Need(t, "fio")
	harness.New(t).Demo("$ fio ")
}
