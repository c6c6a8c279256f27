//go:build guest

package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestGuestWritersThatAreStoppedAndContinuedGetNoError(t *testing.T) {
	const size = 16 << 20 // for each job
	r := harness.New(t)
	a := r.LoginDevice(r.StartTarget(harness.Format{BlockSize: 4096}, 2*size).URL)
	takeKernelLog(t)
	fio := a.StartFio("--iodepth=96", "--bs=1m", "--size=16m", "--rw=randwrite", "--verify=crc32c",
		"--name=libaio", "--name=io_uring", "--ioengine=io_uring", "--offset=16m")
	fio.Await("the first write", func() bool {
		return strings.Fields(string(readFile(t, filepath.Join("/sys/block", filepath.Base(a.Device), "inflight"))))[1] != "0"
	})
	t.Logf("fio was stopped %d times", fio.StopAndContinue())
	fio.Succeed()
	for line := range strings.Lines(takeKernelLog(t)) {
		if strings.Contains(line, " reply") || strings.Contains(line, "I/O error") {
			t.Errorf("the kernel logged %s", line)
		}
	}
}

func TestGuestLogAndDoctorNameASchedulerThatWasSetLater(t *testing.T) {
	r := harness.New(t)
	a := r.LoginDevice(r.StartTarget(harness.DefaultFormat, 1<<20).URL)
	check(t, os.WriteFile(filepath.Join("/sys/block", filepath.Base(a.Device), "queue/scheduler"), []byte("mq-deadline"), 0))
	a.AwaitLog("new", `socket"`, "scheduler,")
	r.Doctor(0).Expect("attachments", "warning", "has an I/O scheduler")
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Write(0, data)
	disk.Expect(0, data)
}

func TestGuestIOUringVerifiesMixedSizesWithPI(t *testing.T) {
	const size = 32 << 20
	r := harness.New(t)
	r.LoginDevice(r.StartTarget(harness.DefaultFormat, size).URL, "--pi", "require").VerifyWithFio(512, size, "--ioengine=io_uring")
}
