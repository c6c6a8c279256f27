package iser

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi"
)

// tgt enters the full feature phase only when its last Login Response has completed (iser_login_tx_complete).
func TestOnlyAnotherTargetGetsTimeToFinishItsLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for inline, waits := range map[string]bool{"": true, "8320": false} {
			began := time.Now()
			err := new(conn).Start(iscsi.Keys{"RDMAExtensions": "Yes", loginkeys.InlineWrite: inline}, false)
			if waited := time.Since(began); err != nil || (waited > 0) != waits {
				t.Errorf("with an inline length of %q, Start() = %v after %v", inline, err, waited)
			}
		}
	})
}
