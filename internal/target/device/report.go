package device

import (
	"math"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func reportLUNs(c *Command, cdb []byte) {
	const ordinary, wellKnown, all = 0, 1, 2 // SELECT REPORT
	var links []*link
	switch cdb[2] {
	case ordinary, all:
		c.nexus.lunsChanged.Store(false) // first, so that a change from now on is announced
		links = c.nexus.view.Load().ordered
	case wellKnown:
	default:
		c.refuse(scsi.CodeInvalidFieldInCDB)
		return
	}
	b := make([]byte, 8, 8+8*len(links))
	be.PutUint32(b, uint32(8*len(links)))
	for _, l := range links {
		b = be.AppendUint64(b, uint64(l.unit.address))
	}
	c.answer(b, be.Uint32(cdb[6:]))
}

// requestSense has no failure to recall, because sense data leaves with its
// command's status.
func requestSense(c *Command, cdb []byte) {
	sense := scsi.Sense{Key: scsi.KeyIllegalRequest, Code: scsi.CodeLUNNotSupported}
	if c.unit != nil {
		sense, _ = c.nexus.takeAttention(c.link)
	}
	descriptor := cdb[1]&0x01 != 0
	c.answer(sense.Append(nil, descriptor), uint32(cdb[4]))
}

func readCapacity10(c *Command, _ []byte) {
	b := be.AppendUint32(nil, uint32(min(c.unit.Blocks()-1, math.MaxUint32)))
	c.answer(be.AppendUint32(b, uint32(c.unit.BlockSize())), scsi.Capacity10Len)
}

func serviceActionIn16(c *Command, cdb []byte) {
	const actionReadCapacity16, actionGetLBAStatus = 0x10, 0x12
	switch cdb[1] & 0x1f {
	case actionReadCapacity16:
		readCapacity16(c, cdb)
	case actionGetLBAStatus:
		getLBAStatus(c, cdb)
	default: // as from LIO: initiators that probe know this code as "not supported"
		c.refuse(scsi.CodeInvalidOpcode)
	}
}

func readCapacity16(c *Command, cdb []byte) {
	b := make([]byte, scsi.Capacity16Len)
	be.PutUint64(b, c.unit.Blocks()-1)
	be.PutUint32(b[8:], uint32(c.unit.BlockSize()))
	if t := c.unit.PIType(); t != pi.None {
		b[12] = byte(t-1)<<1 | 0x01 // P_TYPE and PROT_EN
	}
	b[14] = 0xc0 // LBPME and LBPRZ: blocks can be unmapped, and then read as zeros
	c.answer(b, be.Uint32(cdb[10:]))
}
