package lun_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestSlowTargetIsReachedAgainOnlyWithinTheLoginTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]lun.State{0: lun.Recovering, 30 * time.Second: lun.Running} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1")
			var slow atomic.Bool
			d := f.open(t, func(cfg *lun.Config) {
				cfg.LoginTimeout = timeout
				cfg.Paths[0].(*iscsitest.Portal).Serve = func(c *iscsitest.Conn) {
					if slow.Load() {
						time.Sleep(20 * time.Second)
					}
					f.ports[0].serve(c)
				}
			})
			slow.Store(true)
			f.ports[0].setDown(false)
			time.Sleep(time.Minute)
			if d.State() != want {
				t.Errorf("with a timeout of %v the state is %v", timeout, d.State())
			}
			slow.Store(false)
			time.Sleep(time.Minute)
		})
	}
}
