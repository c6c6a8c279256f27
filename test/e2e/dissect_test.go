package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

// No other software target puts PI on the wire, so Wireshark is the outside reader of these bytes.
func TestTsharkReadsAProtectedExchange(t *testing.T) {
	harness.Need(t, "tshark")
	const lba, blocks = 0x123, 100
	for piType, want := range map[int][]string{
		1: {
			"iscsi.scsicommand.W == 1 && scsi_sbc.wrprotect == 1 && scsi_sbc.rdwr16.lba == 00:00:00:00:00:00:01:23 && scsi_sbc.rdwr12.xferlen == 100",
			"iscsi.scsicommand.R == 1 && scsi_sbc.rdprotect == 1 && scsi_sbc.rdwr16.lba == 00:00:00:00:00:00:01:23 && scsi_sbc.rdwr12.xferlen == 100",
		},
		// The AHS holds the low half of the LBA, the reference tag, the application tag and mask, and the count.
		2: {
			"iscsi.scsicommand.W == 1 && iscsi.ahs.type == 1 && iscsi.ahs.length == 17 && iscsi.ahs.extended_cdb contains 00:00:01:23:00:00:01:23:00:00:00:00:00:00:00:64",
			"iscsi.scsicommand.R == 1 && iscsi.ahs.type == 1 && iscsi.ahs.length == 17 && iscsi.ahs.extended_cdb contains 00:00:01:23:00:00:01:23:00:00:00:00:00:00:00:64",
		},
	} {
		t.Run(fmt.Sprint("type", piType), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			target := r.StartTarget(harness.Format{BlockSize: 512, PIType: piType}, 1<<20, "--tcp-listen", "127.0.0.1:0")
			portal := portalOf(target.TCPURL())
			recorder := proxy.Record(t, portal)
			a := r.LoginSocket(strings.Replace(target.TCPURL(), portal, recorder.Addr(), 1), "--pi", "require")
			disk, data := a.Open(), harness.Random(1, blocks*512)
			disk.Write(lba*512, data)
			disk.Expect(lba*512, data)
			damageBlock(target, 7, 0)
			disk.ExpectError(syscall.EIO, 7*512, 512)
			a.Logout()

			capture := recorder.Capture(3260)
			matches := func(filter string) string { return harness.Tool(t, "tshark", "-n", "-r", capture, "-Y", filter) }
			if bad := matches("_ws.malformed || _ws.expert.severity == error"); bad != "" {
				t.Errorf("tshark finds fault with:\n%s", bad)
			}
			for i := range want {
				want[i] += fmt.Sprint(" && iscsi.scsicommand.expecteddatatransferlength == ", blocks*520)
			}
			// The logout shows that tshark kept its place in both streams to the end.
			for _, filter := range slices.Concat(want, []string{"scsi.sns.ascascq == 0x1001 && scsi.sns.info == 7", "iscsi.opcode == 0x06", "iscsi.opcode == 0x26"}) {
				if matches(filter) == "" {
					t.Errorf("tshark sees no packet with %s among:\n%s", filter, matches("iscsi"))
				}
			}
		})
	}
}
