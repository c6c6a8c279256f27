package scsi

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// ReservationType says whom a persistent reservation lets in (SPC-4, 6.16.3.4).
type ReservationType uint8

// The types. WriteExclusive ones keep others from writing, and ExclusiveAccess
// ones from reading too. With RegistrantsOnly, "others" are those without a key.
// AllRegistrants is the same, and everyone with a key holds the reservation.
const (
	WriteExclusive                 ReservationType = 1
	ExclusiveAccess                ReservationType = 3
	WriteExclusiveRegistrantsOnly  ReservationType = 5
	ExclusiveAccessRegistrantsOnly ReservationType = 6
	WriteExclusiveAllRegistrants   ReservationType = 7
	ExclusiveAccessAllRegistrants  ReservationType = 8
)

var reservationNames = [...]string{
	WriteExclusive:                 "write-exclusive",
	ExclusiveAccess:                "exclusive-access",
	WriteExclusiveRegistrantsOnly:  "write-exclusive-registrants-only",
	ExclusiveAccessRegistrantsOnly: "exclusive-access-registrants-only",
	WriteExclusiveAllRegistrants:   "write-exclusive-all-registrants",
	ExclusiveAccessAllRegistrants:  "exclusive-access-all-registrants",
}

// Valid reports whether t is one of the six types.
func (t ReservationType) Valid() bool {
	return int(t) < len(reservationNames) && reservationNames[t] != ""
}

// String returns the name that ParseReservationType takes.
func (t ReservationType) String() string {
	if t.Valid() {
		return reservationNames[t]
	}
	return fmt.Sprintf("type %d", uint8(t))
}

// ParseReservationType takes a type's name, such as "write-exclusive", or the
// number that sg_persist takes.
func ParseReservationType(s string) (ReservationType, error) {
	var choices []string
	for i, name := range reservationNames {
		if name == "" {
			continue
		}
		if strings.EqualFold(s, name) || s == strconv.Itoa(i) {
			return ReservationType(i), nil
		}
		choices = append(choices, fmt.Sprintf("%s (%d)", name, i))
	}
	return 0, fmt.Errorf("%+q is no reservation type; choose from %s", s, strings.Join(choices, ", "))
}

// ReserveAction is a service action of PERSISTENT RESERVE OUT.
type ReserveAction uint8

// The actions.
const (
	ActionRegister          ReserveAction = 0 // replace Key, or 0 for none, by ActionKey, or 0 for none
	ActionReserve           ReserveAction = 1
	ActionRelease           ReserveAction = 2
	ActionClear             ReserveAction = 3 // remove the reservation and every key
	ActionPreempt           ReserveAction = 4 // remove ActionKey, and take what it holds as Type
	ActionPreemptAndAbort   ReserveAction = 5 // also abort the commands of its owners
	ActionRegisterAndIgnore ReserveAction = 6 // register whatever the present key is
)

// ReserveOutLen is the size of a ReserveOut's parameter list, in bytes.
const ReserveOutLen = 24

// ReserveOut is a PERSISTENT RESERVE OUT.
type ReserveOut struct {
	Action    ReserveAction
	Type      ReservationType // for reserve, release and preempt
	Key       uint64          // the key that this initiator port has registered
	ActionKey uint64          // the key to register or to preempt

	// Only the two register actions heed these, and a target may refuse them.
	AllTargetPorts bool // ALL_TG_PT: register on every port of the target
	Persist        bool // APTPL: keep everything through a loss of power
}

// CDB builds the command, which sends what Append adds.
func (r ReserveOut) CDB() CDB {
	c := newCDB(OpPersistentReserveOut)
	c.b[1], c.b[2] = byte(r.Action)&0x1f, byte(r.Type)&0x0f
	be.PutUint32(c.b[5:], ReserveOutLen)
	return c
}

// Append adds the parameter list to b.
func (r ReserveOut) Append(b []byte) []byte {
	var flags byte
	if r.AllTargetPorts {
		flags |= 0x04
	}
	if r.Persist {
		flags |= 0x01
	}
	b = be.AppendUint64(be.AppendUint64(b, r.Key), r.ActionKey)
	return append(b, 0, 0, 0, 0, flags, 0, 0, 0)
}

// ReserveOut decodes a PERSISTENT RESERVE OUT with its parameter list. It reports false for any
// other command, and for one that ReserveOut cannot express: REGISTER AND MOVE, or SPEC_I_PT.
func (c CDB) ReserveOut(list []byte) (ReserveOut, bool) {
	const flagsAt, otherInitiators = 20, 0x08
	action := ReserveAction(c.b[1] & 0x1f)
	if c.Opcode() != OpPersistentReserveOut || action > ActionRegisterAndIgnore || len(list) < ReserveOutLen || list[flagsAt]&otherInitiators != 0 {
		return ReserveOut{}, false
	}
	return ReserveOut{
		Action: action, Type: ReservationType(c.b[2] & 0x0f), Key: be.Uint64(list), ActionKey: be.Uint64(list[8:]),
		AllTargetPorts: list[flagsAt]&0x04 != 0, Persist: list[flagsAt]&0x01 != 0,
	}, true
}

const reserveInHeaderLen = 8

func reserveIn(action byte, n uint16) CDB {
	c := newCDB(OpPersistentReserveIn)
	c.b[1] = action
	be.PutUint16(c.b[7:], n)
	return c
}

// ReadKeys builds a PERSISTENT RESERVE IN for up to n bytes of registered keys:
// 8, and 8 for each key.
func ReadKeys(n uint16) CDB { return reserveIn(0, n) }

// Registrations is the answer to ReadKeys.
type Registrations struct {
	Generation uint32   // grows when registrations may have changed
	Keys       []uint64 // one for each registered path, so a key can repeat
}

// ParseKeys decodes the answer to ReadKeys.
func ParseKeys(b []byte) (Registrations, error) {
	list, err := counted(b, "the list of reservation keys", reserveInHeaderLen)
	if err != nil {
		return Registrations{}, err
	}
	r := Registrations{Generation: be.Uint32(b)}
	for ; len(list) >= 8; list = list[8:] {
		r.Keys = append(r.Keys, be.Uint64(list))
	}
	return r, nil
}

// ReservationLen is the size of the answer to ReadReservation, in bytes.
const ReservationLen = 24

// ReadReservation builds a PERSISTENT RESERVE IN for ReservationLen bytes.
func ReadReservation() CDB { return reserveIn(1, ReservationLen) }

// Reservation is the answer to ReadReservation.
type Reservation struct {
	Generation uint32 // as in Registrations
	Held       bool
	Type       ReservationType
	Key        uint64 // the holder's; 0 if all registrants hold it
}

// ParseReservation decodes the answer to ReadReservation.
func ParseReservation(b []byte) (Reservation, error) {
	const what = "the reservation"
	if len(b) < reserveInHeaderLen {
		return Reservation{}, &ShortError{what, len(b), reserveInHeaderLen}
	}
	r := Reservation{Generation: be.Uint32(b), Held: be.Uint32(b[4:]) != 0}
	if !r.Held {
		return r, nil
	}
	if len(b) < ReservationLen {
		return Reservation{}, &ShortError{what, len(b), ReservationLen}
	}
	r.Key, r.Type = be.Uint64(b[8:]), ReservationType(b[21]&0x0f)
	return r, nil
}

// ReadFullStatus builds a PERSISTENT RESERVE IN for up to n bytes that say who has each key.
func ReadFullStatus(n uint16) CDB { return reserveIn(3, n) }

// Registrant is one registration in the answer to ReadFullStatus.
type Registrant struct {
	Key                   uint64
	Holds, AllTargetPorts bool
	// Port is printable, like "iqn.2003-01.com.example:host,i,0x80a1b2c3d4e5". It has
	// no ISID if the target tells none, and is empty for other transports than iSCSI.
	Port string
}

// ParseFullStatus decodes the answer to ReadFullStatus (SPC-4, 6.16.5 and 7.6.4.6).
func ParseFullStatus(b []byte) ([]Registrant, error) {
	const descriptorLen, idHeaderLen, protocolISCSI = 24, 4, 5
	list, err := counted(b, "the list of registrants", reserveInHeaderLen)
	if err != nil {
		return nil, err
	}
	var all []Registrant
	for len(list) > 0 {
		id, err := counted(list, "a registrant", descriptorLen)
		if err != nil {
			return nil, err
		}
		r := Registrant{Key: be.Uint64(list), Holds: list[12]&0x01 != 0, AllTargetPorts: list[12]&0x02 != 0}
		if len(id) > idHeaderLen && id[0]&0x0f == protocolISCSI {
			name, _, _ := bytes.Cut(id[idHeaderLen:], []byte{0})
			r.Port = printable(name)
		}
		all, list = append(all, r), list[descriptorLen+len(id):]
	}
	return all, nil
}

// ReserveCapabilitiesLen is the size of the answer to ReserveCapabilities, in bytes.
const ReserveCapabilitiesLen = 8

// ReserveCapabilities builds the REPORT CAPABILITIES of PERSISTENT RESERVE IN.
func ReserveCapabilities() CDB { return reserveIn(2, ReserveCapabilitiesLen) }

// ParsePersistence reports whether the answer to ReserveCapabilities says that
// the LUN now keeps its keys through a loss of power (PTPL_A).
func ParsePersistence(b []byte) (bool, error) {
	const flagsAt = 3
	if len(b) <= flagsAt {
		return false, &ShortError{"the capabilities of reservations", len(b), ReserveCapabilitiesLen}
	}
	return b[flagsAt]&0x01 != 0, nil
}
