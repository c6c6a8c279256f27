//go:build guest

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

const renewed = `msg="the device has a new socket"`

// A signal interrupts the driver only while it waits for room in its socket, so these loads queue much more than that holds.
func TestGuestSignalsToWritersCostNoIOAndNoSocket(t *testing.T) {
	for _, tc := range []struct{ engine, scheduler string }{{"libaio", ""}, {"io_uring", ""}, {"libaio", "mq-deadline"}} {
		t.Run(strings.TrimSpace(tc.engine+" "+tc.scheduler), func(t *testing.T) {
			const size = 16 << 20 // for each job
			r := harness.New(t)
			a := r.LoginDevice(r.StartTarget(harness.Format{BlockSize: 4096}, 2*size).URL)
			if tc.scheduler != "" { // as a udev rule would
				check(t, os.WriteFile(filepath.Join("/sys/block", filepath.Base(a.Device), "queue/scheduler"), []byte(tc.scheduler), 0))
				a.AwaitLog(strings.Fields(renewed)...)
				r.Doctor(0).Expect("attachments", "warning", "has an I/O scheduler")
			}
			takeKernelLog(t)
			fio := a.StartFio("--ioengine="+tc.engine, "--iodepth=96", "--bs=1m", "--size=16m", "--verify=crc32c", "--verify_interval=256k",
				"--name=writer", "--rw=randwrite", "--numjobs=2", "--offset_increment=16m")
			t.Logf("fio was stopped %d times", fio.StopAndContinue())
			fio.Succeed()
			for line := range strings.Lines(takeKernelLog(t)) {
				if strings.Contains(line, " reply") || strings.Contains(line, "I/O error") {
					t.Errorf("the kernel logged %s", line)
				}
			}
		})
	}
}

func TestGuestIOUringVerifiesMixedSizesWithPI(t *testing.T) {
	const size = 32 << 20
	r := harness.New(t)
	r.LoginDevice(r.StartTarget(harness.DefaultFormat, size).URL, "--pi", "require").VerifyWithFio(512, size, "--ioengine=io_uring")
}
