package capability

import (
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func TestEffectiveIsWhatProcShows(t *testing.T) {
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	if status, err := self.NewStatus(); err != nil || Effective() != Set(status.CapEff) {
		t.Errorf("got %#x, want %#x; error %v", Effective(), status.CapEff, err)
	}
}

func TestHasTestsOneBit(t *testing.T) {
	const set Set = 1<<14 | 1<<39
	for c := range unix.CAP_LAST_CAP + 1 {
		if want := c == unix.CAP_IPC_LOCK || c == unix.CAP_BPF; set.Has(c) != want {
			t.Errorf("Has(%d) is not %v", c, want)
		}
	}
}
