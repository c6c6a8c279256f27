package watch

import (
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/attach/record"
)

func TestNarrowTableFits80ColumnsAndHidesNoFault(t *testing.T) {
	a := new(Activity)
	a.Read.IOPS, a.Write.IOPS, a.Read.MiBPerSec = 1_234_567, 999_999, 123_456.7
	a.Latency.P50, a.Latency.P99 = 99_990*time.Microsecond, 1234*time.Second
	a.Counts.Errors, a.Counts.PIBlocksUnchecked, a.Counts.Reconnects, a.Counts.PIBlocksFailed = 3, 1<<40, 1, 2
	got := NarrowHeader() + "\n" + Report{State: record.Recovering, Restarted: true, Activity: a}.NarrowLines() + "\n" +
		Report{State: record.Unresponsive}.NarrowLines()
	want := `TIME     R-IOPS W-IOPS R-MiB/s W-MiB/s    P50    P99 ERRORS UNCHECKED STATE
00:00:00  1235k 999999    123k     0.0  100ms  1234s      3  1099512M recovering
         restarted, reconnects: 1, blocks that FAILED their PI check: 2
00:00:00 unresponsive`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
