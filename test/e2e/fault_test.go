package e2e

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestKilledTargetFailsIO(t *testing.T) {
	harness.Need(t, "fio")
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, harness.FilledSize)
	harness.Fill(target, r.LoginSocket(target.URL, "--recovery-timeout", "200ms")).CheckKilledTarget()
}
