package e2e

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestHeavyFioVerifiesOverTCPWithPI(t *testing.T) {
	harness.Need(t, "fio")
	const size = 64 << 20
	for f, options := range map[harness.Format]string{{BlockSize: 512, PIType: 1}: withDigests, {BlockSize: 4096, PIType: 2}: ""} {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			target := r.StartTarget(f, size, "--tcp-listen", "127.0.0.1:0")
			r.LoginSocket(target.TCPURL()+options, "--pi", "require").VerifyWithFio(f.BlockSize, size)
		})
	}
}

func TestStoredDamageIsCaughtOverTCP(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, harness.FilledSize, "--tcp-listen", "127.0.0.1:0")
	harness.Fill(target, r.LoginSocket(target.TCPURL(), "--pi", "require")).CheckStoredDamage()
}
