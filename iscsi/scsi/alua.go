package scsi

import "fmt"

// AccessState says how well the ports of a group reach a LUN (SPC-4, 5.15.2).
type AccessState uint8

// The access states.
const (
	AccessOptimized     AccessState = 0x0
	AccessNonOptimized  AccessState = 0x1
	AccessStandby       AccessState = 0x2
	AccessUnavailable   AccessState = 0x3
	AccessLBADependent  AccessState = 0x4 // optimized for some blocks only
	AccessOffline       AccessState = 0xe
	AccessTransitioning AccessState = 0xf
)

var accessNames = map[AccessState]string{
	AccessOptimized:     "active/optimized",
	AccessNonOptimized:  "active/non-optimized",
	AccessStandby:       "standby",
	AccessUnavailable:   "unavailable",
	AccessLBADependent:  "lba-dependent",
	AccessOffline:       "offline",
	AccessTransitioning: "transitioning",
}

func (s AccessState) String() string {
	if name, ok := accessNames[s]; ok {
		return name
	}
	return fmt.Sprintf("access state 0x%x", uint8(s))
}

// PortGroup is a set of target ports that share an access state. PageDeviceID
// says which group a session's port is in.
type PortGroup struct {
	ID        uint16
	State     AccessState
	Preferred bool
}

// ReportTargetPortGroups builds a REPORT TARGET PORT GROUPS for up to n bytes:
// 4, and 8 for each group, and 4 for each port.
func ReportTargetPortGroups(n uint32) CDB {
	c := newCDB(OpMaintenanceIn)
	c.b[1] = 0x0a
	be.PutUint32(c.b[6:], n)
	return c
}

// SetTargetPortGroup builds a SET TARGET PORT GROUPS that asks for one group to
// enter state, and its parameter list. The target decides about the other groups.
func SetTargetPortGroup(id uint16, state AccessState) (CDB, []byte) {
	const maintenanceOut = 0xa4
	list := be.AppendUint16([]byte{4: byte(state), 5: 0}, id)
	c := newCDB(maintenanceOut)
	c.b[1] = 0x0a
	be.PutUint32(c.b[6:], uint32(len(list)))
	return c, list
}

// ParsePortGroups decodes the answer to ReportTargetPortGroups.
func ParsePortGroups(b []byte) ([]PortGroup, error) {
	const groupLen, portLen = 8, 4
	list, err := counted(b, "the list of target port groups", 4)
	if err != nil {
		return nil, err
	}
	var groups []PortGroup
	for len(list) >= groupLen {
		groups = append(groups, PortGroup{
			ID: be.Uint16(list[2:]), State: AccessState(list[0] & 0x0f), Preferred: list[0]&0x80 != 0,
		})
		list = list[min(len(list), groupLen+portLen*int(list[7])):]
	}
	return groups, nil
}
