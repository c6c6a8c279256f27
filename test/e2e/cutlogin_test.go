package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

func TestLoginOutlivesAResponseThatLacksItsText(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	wire := proxy.Start(t, target.Portal())
	var spoiled atomic.Bool
	wire.SetHook(func(f *proxy.Frame) {
		const header, loginResponse = 18 + 28, 0x23 // behind those of DDP and iSER
		if f.Dir == proxy.ToInitiator && len(f.ULPDU) >= header+48 && f.ULPDU[header] == loginResponse && !spoiled.Swap(true) {
			f.ULPDU[header+6]++ // 256 more bytes in DataSegmentLength
		}
	})
	if r.LoginSocket(target.Via(wire.Addr())); !spoiled.Load() {
		t.Error("no response was spoiled")
	}
}
