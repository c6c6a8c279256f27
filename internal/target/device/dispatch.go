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
	// need is the least that the command needs. prepare may ask for more.
	need need
}

// handlers has every supported command, as has usages.
var handlers = [256]handler{
	scsi.OpInquiry:      {prepare: inquiry, always: true},
	scsi.OpReportLUNs:   {prepare: reportLUNs, always: true},
	scsi.OpRequestSense: {prepare: requestSense, always: true},

	scsi.OpTestUnitReady:      {prepare: func(*Command, []byte) {}},
	scsi.OpStartStopUnit:      {prepare: startStopUnit},
	scsi.OpModeSense6:         {prepare: modeSense6, need: needsRead},
	scsi.OpModeSense10:        {prepare: modeSense10, need: needsRead},
	scsi.OpReadCapacity10:     {prepare: readCapacity10},
	scsi.OpServiceActionIn16:  {prepare: serviceActionIn16},
	scsi.OpSynchronizeCache10: {prepare: synchronizeCache10, need: needsControl},
	scsi.OpSynchronizeCache16: {prepare: synchronizeCache16, need: needsControl},
	scsi.OpMaintenanceIn:      {prepare: maintenanceIn, need: needsRead},

	scsi.OpPersistentReserveIn:  {prepare: persistentReserveIn},
	scsi.OpPersistentReserveOut: {prepare: persistentReserveOut},

	scsi.OpUnmap:       {prepare: unmap, need: needsWrite},
	scsi.OpWriteSame10: {prepare: writeSame, need: needsWrite},
	scsi.OpWriteSame16: {prepare: writeSame, need: needsWrite},

	scsi.OpRead6:          {prepare: readWrite, need: needsRead},
	scsi.OpRead10:         {prepare: readWrite, need: needsRead},
	scsi.OpRead12:         {prepare: readWrite, need: needsRead},
	scsi.OpRead16:         {prepare: readWrite, need: needsRead},
	scsi.OpWrite6:         {prepare: readWrite, need: needsRead},
	scsi.OpWrite10:        {prepare: readWrite, need: needsRead},
	scsi.OpWrite12:        {prepare: readWrite, need: needsRead},
	scsi.OpWrite16:        {prepare: readWrite, need: needsRead},
	scsi.OpVariableLength: {prepare: variableLength, need: needsRead},
}

func dispatch(c *Command) {
	h, cdb := &handlers[c.CDB.Opcode()], c.CDB.Bytes()
	if !h.always {
		if c.unit == nil {
			c.refuse(scsi.CodeLUNNotSupported)
			return
		}
		if !c.link.used.Load() { // a store would take the cache line from other cores
			c.link.used.Store(true)
		}
		if sense, ok := c.nexus.takeAttention(c.link); ok {
			c.Fail(sense)
			return
		}
	}
	switch {
	case h.prepare == nil || len(cdb) == 0:
		c.refuse(scsi.CodeInvalidOpcode)
	case wantsACA(cdb):
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case c.permit(h.need):
		c.residual = int64(c.Expected)
		h.prepare(c, cdb)
	}
}

func variableLength(c *Command, cdb []byte) {
	if _, same := c.CDB.WriteSame32(); !same {
		readWrite(c, cdb)
	} else if c.permit(needsWrite) {
		writeSame(c, cdb)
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
