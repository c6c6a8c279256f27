//go:build guest

package guest

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// The tuples here are made by our initiator and stored by our target. LIO is the judge of both.
func TestGuestLIOChecksOurFiles(t *testing.T) {
	for _, f := range []harness.Format{harness.DefaultFormat, {BlockSize: 4096, PIType: 1}, {BlockSize: 4096, PIType: 3}} {
		t.Run(f.String(), func(t *testing.T) {
			r := harness.New(t)
			target := r.StartTarget(f, harness.FilledSize)
			lun := harness.Fill(target, r.LoginSocket(target.URL, "--pi", "require"))
			lun.Disk.Close()
			lun.Attachment.Logout()
			target.Stop()

			tuples := readFile(t, target.File+".protection")
			for i := range harness.FilledSize / f.BlockSize {
				if pi.DecodeTuple(tuples[i*pi.TupleLen:]).AppTag == 0xffff {
					t.Fatalf("block %d has the escape tag, so LIO would not check it", i)
				}
			}
			store := peer.FileStore(t, target.File, fmt.Sprint("block_size=", f.BlockSize), fmt.Sprint("pi_prot_type=", f.PIType))
			disk := harness.OpenDevice(t, peer.Loopback(t, store))
			disk.Expect(0, lun.Data)

			for i, d := range f.Damages() {
				lba := lun.Victim(i)
				good := target.Stored(lba)
				target.Store(lba, d.Apply(target, lba))
				takeKernelLog(t)
				disk.ExpectError(unix.EILSEQ, lba*int64(f.BlockSize), f.BlockSize) // the block layer's "protection error"
				// These are the words of sbc_dif_v1_verify.
				want := map[pi.Field]string{pi.FieldGuard: "checksum failed on sector", pi.FieldRefTag: "reference failed on sector:"}[d.Field]
				if log := takeKernelLog(t); !strings.Contains(log, fmt.Sprintf("%s %d ", want, lba)) {
					t.Errorf("%s: LIO did not say %q of block %d:\n%s", d.Name, want, lba, log)
				}
				target.Store(lba, good)
			}
		})
	}
}

// takeKernelLog returns what the kernel has logged since the last call.
func takeKernelLog(t *testing.T) string {
	t.Helper()
	buf := make([]byte, 64<<10)
	n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_CLEAR, buf)
	check(t, err)
	return string(buf[:n])
}
