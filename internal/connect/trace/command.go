package trace

import (
	"fmt"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// commandNames has what the initiator sends, besides reads and writes.
var commandNames = map[scsi.Opcode]string{
	scsi.OpTestUnitReady: "TEST UNIT READY", scsi.OpRequestSense: "REQUEST SENSE", scsi.OpInquiry: "INQUIRY",
	scsi.OpModeSense6: "MODE SENSE(6)", scsi.OpModeSense10: "MODE SENSE(10)", scsi.OpStartStopUnit: "START STOP UNIT",
	scsi.OpReadCapacity10: "READ CAPACITY(10)", scsi.OpServiceActionIn16: "READ CAPACITY(16)",
	scsi.OpSynchronizeCache10: "SYNCHRONIZE CACHE(10)", scsi.OpUnmap: "UNMAP",
	scsi.OpWriteSame10: "WRITE SAME(10)", scsi.OpWriteSame16: "WRITE SAME(16)",
	scsi.OpPersistentReserveIn: "PERSISTENT RESERVE IN", scsi.OpPersistentReserveOut: "PERSISTENT RESERVE OUT",
	scsi.OpReportLUNs: "REPORT LUNS", scsi.OpMaintenanceIn: "MAINTENANCE IN",
}

func describeCommand(h *pdu.Header, ahs []byte) string {
	d := begin(h)
	d.lun(h)
	d.field("length", h.Get(pdu.EDTL))
	raw, _ := h.CDB(ahs, new([pdu.MaxCDBLen]byte)) // the session built it
	cdb := scsi.NewCDB(raw, nil)
	if rw, ok := cdb.RW(); ok {
		name := "READ"
		if rw.Write {
			name = "WRITE"
		}
		d.printf(" op=%s(%d) lba=%d blocks=%d protect=%d", name, len(cdb.Bytes()), rw.LBA, rw.Blocks, rw.Protect)
		d.flag("fua", rw.FUA)
	} else if name, ok := commandNames[cdb.Opcode()]; ok {
		d.field("op", name)
	}
	d.printf(" cdb=%x", cdb.Bytes())
	return d.String()
}

// describeResponse is for a SCSI Response, or a Data-In with status.
func describeResponse(h *pdu.Header, sense []byte, p iscsi.Placement) string {
	d := begin(h)
	if h.Opcode() == pdu.OpResponse && h.Response() != 0 {
		d.printf(" response=%#02x", h.Response())
	}
	d.field("status", scsi.Status(h.Status()))
	d.sense(sense)
	if h.Flags()&pdu.FlagUnderflow != 0 {
		d.field("underflow", h.Get(pdu.Residual))
	}
	if h.Flags()&pdu.FlagOverflow != 0 {
		d.field("overflow", h.Get(pdu.Residual))
	}
	if p.Filled > 0 {
		d.field("moved", p.Filled)
	}
	if p.PI.Verified+p.PI.Escaped > 0 {
		d.printf(" pi_verified=%d pi_unchecked=%d", p.PI.Verified, p.PI.Escaped)
	}
	if !p.PI.OK() {
		d.printf(" pi_failed=%v block=%d", p.PI.First.Field, p.PI.First.Block)
	}
	switch p.Invalidation {
	case iscsi.InvalidatedRemotely:
		d.field("invalidated", "remotely")
	case iscsi.InvalidatedLocally:
		d.field("invalidated", "locally")
	}
	return d.String()
}

// describeKey is for the iSER header in front of a SCSI Command.
func describeKey(itt uint32, k iscsi.Key) string {
	access := "remote-read"
	switch {
	case k.Standing:
		access = "remote-read,remote-write standing"
	case k.Writable:
		access = "remote-write"
	}
	return fmt.Sprintf("Key itt=%#x key=%#x base=%#x length=%d access=%s", itt, k.STag, k.Base, k.Len, access)
}

func (d *description) lun(h *pdu.Header) { d.field("lun", scsi.LUN(h.LUN())) }

func (d *description) sense(data []byte) {
	if sense, err := scsi.ParseSense(data); err == nil {
		d.field("sense", sense)
	} else if len(data) > 0 {
		d.field("bad_sense", err)
	}
}
