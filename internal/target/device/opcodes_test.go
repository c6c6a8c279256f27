package device

import (
	"slices"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestReportedOpcodesAreThoseWithAHandler(t *testing.T) {
	for op, h := range handlers {
		listed := slices.ContainsFunc(type2Usages, func(u usage) bool { return int(u[0]) == op })
		if listed != (h.prepare != nil) {
			t.Errorf("opcode %#02x: listed %v", op, listed)
		}
	}
	for _, u := range type2Usages {
		if c := scsi.NewCDB([]byte(u), nil); len(c.Bytes()) != len(u) {
			t.Errorf("% x is not %d bytes long", u, len(c.Bytes()))
		}
	}
}

func TestOnlyType2ReportsThe32ByteCommands(t *testing.T) {
	write32 := cdb("a3 0c 02 7f 000b 00000006")
	newRig(t, pi.Type1, 512).wantBytes(write32, "00 01 0000")
	newRig(t, pi.Type2, 512).wantBytes(write32, "00 03 0020 7f 00")
}
