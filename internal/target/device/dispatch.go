package device

import (
	"encoding/binary"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

var be = binary.BigEndian

// handler is the part of Prepare that depends on the command. prepare may fail
// the command, answer it, plan a transfer and set run, or do nothing, which ends
// it with GOOD.
type handler struct {
	prepare func(c *Command, cdb []byte)
	// always marks the commands that SPC lets past a missing LUN and past a unit
	// attention.
	always bool
}

// handlers has every supported command.
var handlers = [256]handler{
	scsi.OpInquiry:      {prepare: inquiry, always: true},
	scsi.OpReportLUNs:   {prepare: reportLUNs, always: true},
	scsi.OpRequestSense: {prepare: requestSense, always: true},

	scsi.OpTestUnitReady:      {prepare: func(*Command, []byte) {}},
	scsi.OpStartStopUnit:      {prepare: startStopUnit},
	scsi.OpModeSense6:         {prepare: modeSense6},
	scsi.OpModeSense10:        {prepare: modeSense10},
	scsi.OpReadCapacity10:     {prepare: readCapacity10},
	scsi.OpServiceActionIn16:  {prepare: serviceActionIn16},
	scsi.OpSynchronizeCache10: {prepare: synchronizeCache10},
	scsi.OpSynchronizeCache16: {prepare: synchronizeCache16},

	scsi.OpRead6:          {prepare: readWrite},
	scsi.OpRead10:         {prepare: readWrite},
	scsi.OpRead12:         {prepare: readWrite},
	scsi.OpRead16:         {prepare: readWrite},
	scsi.OpWrite6:         {prepare: readWrite},
	scsi.OpWrite10:        {prepare: readWrite},
	scsi.OpWrite12:        {prepare: readWrite},
	scsi.OpWrite16:        {prepare: readWrite},
	scsi.OpVariableLength: {prepare: readWrite},
}

func dispatch(c *Command) {
	h, cdb := &handlers[c.CDB.Opcode()], c.CDB.Bytes()
	if !h.always {
		if c.unit == nil {
			c.refuse(scsi.CodeLUNNotSupported)
			return
		}
		if sense, ok := c.nexus.takeAttention(c.index); ok {
			c.Fail(sense)
			return
		}
	}
	switch {
	case h.prepare == nil || len(cdb) == 0:
		c.refuse(scsi.CodeInvalidOpcode)
	case wantsACA(cdb):
		c.refuse(scsi.CodeInvalidFieldInCDB)
	default:
		c.residual = int64(c.Expected)
		h.prepare(c, cdb)
	}
}

// wantsACA reports the NACA bit of the control byte. INQUIRY denies support.
func wantsACA(cdb []byte) bool {
	control := cdb[len(cdb)-1]
	if scsi.Opcode(cdb[0]) == scsi.OpVariableLength {
		control = cdb[1]
	}
	return control&0x04 != 0
}
