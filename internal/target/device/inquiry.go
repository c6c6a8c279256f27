package device

import (
	"maps"
	"slices"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The names in INQUIRY data, padded to their fields.
const (
	vendor   = "ISERCTL "
	product  = "FILE DISK       "
	revision = "0001"
)

const blockCharacteristics scsi.Page = 0xb1

// vpdPages has every page but the list of pages. Each function returns a whole
// page and leaves its 4-byte header to the caller.
var vpdPages = map[scsi.Page]func(*unit) []byte{
	scsi.PageSerial:       serialPage,
	scsi.PageDeviceID:     deviceIDPage,
	scsi.PageExtended:     extendedPage,
	scsi.PageBlockLimits:  blockLimitsPage,
	scsi.PageProvisioning: provisioningPage,
	blockCharacteristics:  characteristicsPage,
}

func inquiry(c *Command, cdb []byte) {
	const evpd, cmdDT = 0x01, 0x02
	page, allocation := scsi.Page(cdb[2]), uint32(be.Uint16(cdb[3:]))
	build := vpdPages[page]
	if page == scsi.PageSupported {
		build = supportedPages
	}
	switch mode := cdb[1] & (evpd | cmdDT); {
	case mode == 0 && page == 0:
		c.answer(standardInquiry(c.unit), allocation)
	case mode != evpd || build == nil:
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case c.unit == nil:
		c.refuse(scsi.CodeLUNNotSupported)
	default:
		b := build(c.unit)
		b[1] = byte(page)
		be.PutUint16(b[2:], uint16(len(b)-4))
		c.answer(b, allocation)
	}
}

func standardInquiry(u *unit) []byte {
	b := make([]byte, 96)
	b[2] = 0x06 // SPC-4
	b[3] = 0x12 // HISUP, and the only response format
	b[4] = byte(len(b) - 5)
	b[7] = 0x02 // CMDQUE
	copy(b[8:], vendor+product+revision)
	for i, standard := range []uint16{0x00a0, 0x0460, 0x04c0} { // SAM-5, SPC-4, SBC-3
		be.PutUint16(b[58+2*i:], standard)
	}
	switch {
	case u == nil:
		b[0] = 0x7f // no device can be here
	case u.PIType() != pi.None:
		b[5] = 0x01 // PROTECT
	}
	return b
}

func supportedPages(*unit) []byte {
	b := []byte{4: byte(scsi.PageSupported)}
	for _, page := range slices.Sorted(maps.Keys(vpdPages)) {
		b = append(b, byte(page))
	}
	return b
}

func serialPage(u *unit) []byte {
	return append(make([]byte, 4), u.ID().String()...)
}

// deviceIDPage names the unit twice. The NAA name is of the locally assigned
// kind, since the other kinds need a company number from the IEEE.
func deviceIDPage(u *unit) []byte {
	const binaryCode, asciiCode, typeT10, typeNAA = 1, 2, 1, 3
	id := u.ID()
	b := append(make([]byte, 4), binaryCode, typeNAA, 0, 8, 0x30|id[0]&0x0f)
	b = append(b, id[1:8]...)
	text := vendor + id.String()
	return append(append(b, asciiCode, typeT10, 0, byte(len(text))), text...)
}

func extendedPage(u *unit) []byte {
	const guard, appTag, refTag = 0x04, 0x02, 0x01
	b := make([]byte, 64)
	b[4] = [...]byte{ // SPT, and the fields that are checked
		pi.Type1: 0<<3 | guard | refTag,
		pi.Type2: 2<<3 | guard | appTag | refTag,
		pi.Type3: 4<<3 | guard,
	}[u.PIType()]
	b[5] = 0x01 // SIMPSUP
	b[6] = 0x01 // V_SUP: there is a volatile cache
	return b
}

func blockLimitsPage(u *unit) []byte {
	b := make([]byte, 64)
	blocks := uint32(MaxTransfer / u.BlockSize())
	be.PutUint32(b[8:], blocks)  // maximum transfer
	be.PutUint32(b[12:], blocks) // optimal transfer
	b[4] = 0x01                  // WSNZ: a WRITE SAME of 0 blocks is refused
	be.PutUint32(b[20:], uint32(maxUnmap/u.BlockSize()))
	be.PutUint32(b[24:], maxUnmapRanges)
	be.PutUint32(b[28:], uint32(4096/u.BlockSize())) // granularity: most file systems free no less
	b[32] = 0x80                                     // and it is aligned to LBA 0
	be.PutUint64(b[36:], uint64(maxWriteSame(u.BlockSize())))
	return b
}

// characteristicsPage, which SBC-3 requires, reports nothing: a file can be anywhere.
func characteristicsPage(*unit) []byte { return make([]byte, 64) }

func provisioningPage(*unit) []byte {
	const byUnmap, byWriteSame16, byWriteSame10, readsZeros, thin = 0x80, 0x40, 0x20, 0x04, 2
	return []byte{5: byUnmap | byWriteSame16 | byWriteSame10 | readsZeros, 6: thin, 7: 0}
}
