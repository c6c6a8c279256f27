package device

import (
	"math"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const noBlockDescriptors = 0x08 // in byte 1 of the CDB

// modePages is in the order of the reply. Each function returns a whole page
// and leaves its 2-byte header to the caller.
var modePages = []struct {
	code  scsi.ModePage
	build func(*unit) []byte
}{
	{scsi.ModeCaching, cachingPage},
	{scsi.ModeControl, controlPage},
}

func cachingPage(*unit) []byte {
	b := make([]byte, 20)
	b[2] = 0x04 // WCE: writes rest in the page cache until a sync
	return b
}

func controlPage(u *unit) []byte {
	b := make([]byte, 12)
	b[3] = 0x10 // commands may be reordered freely
	b[5] = 0x40 // TAS: a command that a reset aborts gets a status
	if u.PIType() != pi.None {
		b[5] |= 0x80 // ATO: application tags belong to the initiator
	}
	be.PutUint16(b[8:], math.MaxUint16) // no limit on BUSY
	return b
}

// deviceSpecific returns that byte of the header.
func deviceSpecific(u *unit) byte {
	const writeProtected, dpoFUA = 0x80, 0x10
	if u.ReadOnly() {
		return writeProtected | dpoFUA
	}
	return dpoFUA
}

func modeSense6(c *Command, cdb []byte) {
	b := appendBlockDescriptor([]byte{2: deviceSpecific(c.unit), 3: 0}, c.unit, cdb, false)
	b[3] = byte(len(b) - 4)
	if b, ok := appendModePages(b, c, cdb); ok {
		b[0] = byte(len(b) - 1)
		c.answer(b, uint32(cdb[4]))
	}
}

func modeSense10(c *Command, cdb []byte) {
	long := cdb[1]&0x10 != 0 // LLBAA
	b := appendBlockDescriptor([]byte{3: deviceSpecific(c.unit), 7: 0}, c.unit, cdb, long)
	b[7] = byte(len(b) - 8)
	if b[7] == 16 {
		b[4] = 0x01 // LONGLBA
	}
	if b, ok := appendModePages(b, c, cdb); ok {
		be.PutUint16(b, uint16(len(b)-2))
		c.answer(b, uint32(be.Uint16(cdb[7:])))
	}
}

func appendBlockDescriptor(b []byte, u *unit, cdb []byte, long bool) []byte {
	switch {
	case cdb[1]&noBlockDescriptors != 0:
		return b
	case long:
		return be.AppendUint64(be.AppendUint64(b, u.Blocks()), uint64(u.BlockSize()))
	}
	b = be.AppendUint32(b, uint32(min(u.Blocks(), math.MaxUint32)))
	return be.AppendUint32(b, uint32(u.BlockSize()))
}

// appendModePages adds the pages that the CDB asks for, or refuses the command.
func appendModePages(b []byte, c *Command, cdb []byte) ([]byte, bool) {
	const changeable, saved, allSubpages = 1, 3, 0xff
	control, code, subpage := cdb[2]>>6, scsi.ModePage(cdb[2])&scsi.ModeAll, cdb[3]
	if control == saved {
		c.refuse(scsi.CodeSavingNotSupported)
		return nil, false
	}
	start := len(b)
	for _, p := range modePages {
		if code != p.code && code != scsi.ModeAll {
			continue
		}
		page := p.build(c.unit)
		if control == changeable {
			clear(page)
		}
		page[0], page[1] = byte(p.code), byte(len(page)-2)
		b = append(b, page...)
	}
	if len(b) == start || subpage != 0 && subpage != allSubpages {
		c.refuse(scsi.CodeInvalidFieldInCDB)
		return nil, false
	}
	return b, true
}
