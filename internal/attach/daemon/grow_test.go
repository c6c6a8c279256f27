package daemon

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestAStuckResizeHoldsUpNoEventAndLosesNoGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		a, release, resizes := newAttachment(t, nil), make(chan error), 0
		go a.resizer.run(ctx, func() error {
			resizes++
			return <-release
		})
		for range 5 {
			a.onChange(lun.Info{})
			synctest.Wait()
		}
		close(release)
		if synctest.Wait(); resizes != 2 {
			t.Errorf("%d resizes, want the stuck one and one for all that came meanwhile", resizes)
		}
		cancel()
		<-a.resizer.done
		if err := a.resizer.ask(ctx); !errors.Is(err, errDetaching) {
			t.Errorf("a rescan after the end gave %v", err)
		}
	})
}
