//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestGuestFioVerifiesMixedSizesWithPI(t *testing.T) {
	const size = 32 << 20
	r := harness.New(t)
	r.LoginDevice(r.StartTarget(harness.DefaultFormat, size).URL, "--pi", "require").VerifyWithFio(512, size)
}

func TestGuestOneRequestOf32MiB(t *testing.T) {
	const size = 32 << 20
	r := harness.New(t)
	a := r.LoginDevice(r.StartTarget(harness.Format{BlockSize: 4096, PIType: 3}, size).URL, "--pi", "require")
	sys := filepath.Join("/sys/block", filepath.Base(a.Device))

	// The kernel splits at a lower size unless told, and keeps the setting for the device's next user.
	limit := filepath.Join(sys, "queue/max_sectors_kb")
	check(t, os.WriteFile(limit, []byte("32768"), 0))
	defer func() { check(t, os.WriteFile(limit, []byte("0"), 0)) }()

	disk, data := a.Open(), harness.Random(1, size)
	reads, writes := requestsDone(t, sys)
	disk.Write(0, data)
	disk.Expect(0, data)
	if readsNow, writesNow := requestsDone(t, sys); readsNow != reads+1 || writesNow != writes+1 {
		t.Errorf("the kernel sent %d reads and %d writes, want one of each", readsNow-reads, writesNow-writes)
	}
}

func requestsDone(t *testing.T, sys string) (reads, writes int) {
	t.Helper()
	var other int
	_, err := fmt.Sscan(string(readFile(t, filepath.Join(sys, "stat"))), &reads, &other, &other, &other, &writes)
	check(t, err)
	return reads, writes
}

func TestGuestDamageFailsOnlyThatBlockUntilItIsRewritten(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, harness.FilledSize)
	harness.Fill(target, r.LoginDevice(target.URL)).CheckStoredDamage()
}

func TestGuestKilledTargetFailsIO(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, harness.FilledSize)
	harness.Fill(target, r.LoginDevice(target.URL, "--recovery-timeout", "200ms")).CheckKilledTarget()
}

func TestGuestDemoUsesTheKernelDevice(t *testing.T) {
	harness.New(t).Demo("$ fio ", "--filename=/dev/nbd", "input/output error", "--vhost-scsi")
}

func TestGuestLinux7DemoUsesUblk(t *testing.T) {
	harness.New(t).Demo("--filename=/dev/ublkb", "from the application to the medium", syscall.EILSEQ.Error())
}
