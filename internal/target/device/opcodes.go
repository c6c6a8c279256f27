package device

import (
	"slices"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// usage is a supported command as REPORT SUPPORTED OPERATION CODES shows it: a
// CDB with its opcode, its service action, and ones in the bits that are heeded.
type usage string

const (
	used16 = "\xff\xff"
	used32 = used16 + used16
	used64 = used32 + used32

	transfer10 = used32 + "\x00" + used16 + "\x00"
	transfer12 = used32 + used32 + "\x00\x00"
	transfer16 = used64 + used32 + "\x00\x00"
	reserveIn  = "\x00\x00\x00\x00\x00" + used16 + "\x00"
	reserveOut = "\x00\x00" + used32 + "\x00"
)

var usages = []usage{
	"\x00\x00\x00\x00\x00\x00",
	"\x03\x01\x00\x00\xff\x00",
	"\x08\x1f\xff\xff\xff\x00",
	"\x0a\x1f\xff\xff\xff\x00",
	"\x12\x01\xff\xff\xff\x00",
	"\x1a\x08\xff\xff\xff\x00",
	"\x1b\x00\x00\x00\xf7\x00",
	"\x25\x00\x00\x00\x00\x00\x00\x00\x00\x00",
	"\x28\xf8" + transfer10,
	"\x2a\xf8" + transfer10,
	"\x35\x00" + transfer10,
	"\x41\xe8" + transfer10,
	"\x42\x00\x00\x00\x00\x00\x00\xff\xff\x00",
	"\x5a\x18\xff\xff\x00\x00\x00\xff\xff\x00",
	"\x5e\x00" + reserveIn, "\x5e\x01" + reserveIn, "\x5e\x02" + reserveIn, "\x5e\x03" + reserveIn,
	"\x5f\x00\x00" + reserveOut, "\x5f\x01\xff" + reserveOut, "\x5f\x02\xff" + reserveOut, "\x5f\x03\x00" + reserveOut,
	"\x5f\x04\xff" + reserveOut, "\x5f\x05\xff" + reserveOut, "\x5f\x06\x00" + reserveOut,
	"\x88\xf8" + transfer16,
	"\x8a\xf8" + transfer16,
	"\x91\x00" + transfer16,
	"\x93\xe8" + transfer16,
	"\x9e\x10\x00\x00\x00\x00\x00\x00\x00\x00" + used32 + "\x00\x00",
	"\x9e\x12" + transfer16,
	"\xa0\x00\xff\x00\x00\x00" + used32 + "\x00\x00",
	"\xa3\x0c\x87\xff\xff\xff" + used32 + "\x00\x00",
	"\xa8\xf8" + transfer12,
	"\xaa\xf8" + transfer12,
}

var type2Usages = append(slices.Clip(usages),
	"\x7f\x00\x00\x00\x00\x00\x00\x18\x00\x09\xf8\x00"+used64+used64+used32,
	"\x7f\x00\x00\x00\x00\x00\x00\x18\x00\x0b\xf8\x00"+used64+used64+used32,
	"\x7f\x00\x00\x00\x00\x00\x00\x18\x00\x0d\xe8\x00"+used64+used64+used32,
)

func (u usage) serviceAction() (action uint16, ok bool) {
	switch scsi.Opcode(u[0]) {
	case scsi.OpPersistentReserveIn, scsi.OpPersistentReserveOut, scsi.OpServiceActionIn16, scsi.OpMaintenanceIn:
		return uint16(u[1]), true
	case scsi.OpVariableLength:
		return uint16(u[9]), true
	}
	return 0, false
}

// noTimeouts is a command timeouts descriptor that names none.
var noTimeouts = [12]byte{1: 10}

// maintenanceIn is REPORT SUPPORTED OPERATION CODES (SPC-4, 6.35).
func maintenanceIn(c *Command, cdb []byte) {
	const actionReportOpcodes = 0x0c
	const all, byOpcode, byAction, byEither = 0, 1, 2, 3
	list := usages
	if c.unit.PIType() == pi.Type2 {
		list = type2Usages
	}
	timeouts, option, allocation := cdb[2]&0x80 != 0, cdb[2]&0x07, be.Uint32(cdb[6:])
	switch {
	case cdb[1]&0x1f != actionReportOpcodes:
		c.refuseField(1)
		return
	case option > byEither:
		c.refuseField(2)
		return
	case option == all:
		c.answer(allCommands(list, timeouts), allocation)
		return
	}
	b := []byte{1: 0x01, 3: 0} // not supported
	for _, u := range list {
		switch action, has := u.serviceAction(); {
		case u[0] != cdb[3]:
		case has && option == byOpcode, !has && option == byAction:
			c.refuseField(2)
			return
		case option == byOpcode || action == be.Uint16(cdb[4:]):
			if b = append([]byte{1: 0x03, 3: byte(len(u))}, u...); timeouts {
				b[1] |= 0x80
				b = append(b, noTimeouts[:]...)
			}
		}
	}
	c.answer(b, allocation)
}

func allCommands(list []usage, timeouts bool) []byte {
	b := make([]byte, 4)
	for _, u := range list {
		d := []byte{0: u[0], 7: byte(len(u))}
		if action, has := u.serviceAction(); has {
			be.PutUint16(d[2:], action)
			d[5] |= 0x01
		}
		if timeouts {
			d[5] |= 0x02
			d = append(d, noTimeouts[:]...)
		}
		b = append(b, d...)
	}
	be.PutUint32(b, uint32(len(b)-4))
	return b
}
