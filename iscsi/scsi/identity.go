package scsi

import (
	"encoding/hex"
	"fmt"
)

// The designator types that can name a LUN (SPC-4, 7.8.6).
const (
	designatorT10  = 1
	designatorEUI  = 2
	designatorNAA  = 3
	designatorName = 8
	designatorUUID = 10
)

// DeviceID is what the device identification page says.
type DeviceID struct {
	// Identity names the LUN in the form of Linux's wwid: "naa." or "eui." and
	// hex digits, else "uuid." and hex digits, a SCSI name, or "t10." and text.
	// It is the most distinctive designator of the LUN itself, so neither the
	// path nor the order of the page changes it. It is empty if there is none.
	Identity string
	// PortGroup is the target port group of this path, if HasPortGroup.
	PortGroup    uint16
	HasPortGroup bool
}

// ParseDeviceID decodes PageDeviceID. It refuses a page that is cut short,
// because part of a page could give another identity than the whole.
func ParseDeviceID(b []byte) (DeviceID, error) {
	const (
		headerLen           = 4
		ofLUN, ofPort       = 0, 1 // associations
		designatorPortGroup = 5
	)
	b, err := vpdPage(b, PageDeviceID)
	if err != nil {
		return DeviceID{}, err
	}
	var id DeviceID
	best := 0
	for b = b[vpdHeaderLen:]; len(b) >= headerLen; {
		association, kind, end := b[1]>>4&3, b[1]&0x0f, headerLen+int(b[3])
		if end > len(b) {
			return DeviceID{}, fmt.Errorf("a designator runs %d bytes past the end of VPD page 0x83", end-len(b))
		}
		value := b[headerLen:end]
		b = b[end:]
		switch {
		case association == ofLUN:
			if name, rank := designate(kind, value); rank > best || rank == best && name < id.Identity {
				id.Identity, best = name, rank
			}
		case association == ofPort && kind == designatorPortGroup && len(value) == 4:
			id.PortGroup, id.HasPortGroup = be.Uint16(value[2:]), true
		}
	}
	return id, nil
}

// designate spells a designator and ranks it. Rank 0 cannot name a LUN.
func designate(kind uint8, value []byte) (name string, rank int) {
	text, digits := printable(value), hex.EncodeToString(value)
	switch n := len(value); {
	case text == "": // only padding
		return "", 0
	case kind == designatorNAA && n == 16:
		return "naa." + digits, 9
	case kind == designatorEUI && n == 16:
		return "eui." + digits, 8
	case kind == designatorNAA && n == 8 && value[0]>>4 != 3:
		return "naa." + digits, 7
	case kind == designatorEUI && (n == 12 || n == 8):
		return "eui." + digits, 6
	case kind == designatorUUID && n == 18:
		return "uuid." + digits[4:], 5
	case kind == designatorNAA && n == 8: // locally assigned
		return "naa." + digits, 4
	case kind == designatorName:
		return text, 3
	case kind == designatorT10:
		return "t10." + text, 2
	}
	return "", 0
}
