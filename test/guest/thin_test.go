//go:build guest

package guest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// LIO passes WRITE SAME with the UNMAP bit on as a discard. Like LVM's thin volumes,
// the disk below it frees only whole units, and leaves the rest of the range as it was.
func TestGuestZeroingOnLIOLeavesZerosInPartsOfAUnit(t *testing.T) {
	const unit, size = 64 << 10, 512 << 10
	below := peer.DebugDisk(t, "dev_size_mb=1", "lbpu=1", "lbprz=1", fmt.Sprint("unmap_granularity=", unit/512))
	lio := peer.StartLIO(t, peer.BlockStore(t, below, "emulate_tpu=1", "emulate_tpws=1", "unmap_zeroes_data=1"))
	a := harness.New(t).LoginDevice("iser://" + lio.AddPortal(peer.SIW(t)) + "/" + lio.Name + "/0")
	disk, data := harness.OpenDevice(t, a.Device), harness.Random(1, size)
	disk.Write(0, data)
	for off, n := range map[int]int{4096: 4096, 2*unit - 4096: 2*unit + 8192} {
		harness.Tool(t, "fallocate", "--punch-hole", fmt.Sprint("--offset=", off), fmt.Sprint("--length=", n), a.Device)
		clear(data[off:][:n])
	}
	disk.Expect(0, data)
	if mapped := strings.TrimSpace(string(readFile(t, "/sys/bus/pseudo/drivers/scsi_debug/map"))); mapped != "0-1,4-7" {
		t.Errorf("the units %s are allocated", mapped)
	}
}
