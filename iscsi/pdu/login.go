package pdu

import (
	"encoding/binary"
	"fmt"
)

// MaxLoginData is the largest data segment of a login PDU (RFC 7143, 13.12).
const MaxLoginData = 8192

// Stage is a stage of the login phase.
type Stage uint8

// The stages.
const (
	StageSecurity    Stage = 0
	StageOperational Stage = 1
	StageFullFeature Stage = 3
)

// Login holds the fields that only a Login Request or Response has (RFC 7143,
// 11.12 and 11.13). Tags and sequence numbers are Words.
type Login struct {
	Transit, Continue bool
	Current, Next     Stage // Next counts only with Transit
	// Version is the lowest that a request accepts, or the one that a response
	// picks. Only 0 exists.
	Version uint8
	ISID    [6]byte
	TSIH    uint16
	Status  LoginStatus // of a response
}

// Encode writes l into a header that was Reset to OpLogin or OpLoginResponse.
func (l *Login) Encode(h *Header) {
	h[1] = uint8(l.Current&3) << 2
	if l.Transit {
		h[1] |= flagTransit | uint8(l.Next&3)
	}
	if l.Continue {
		h[1] |= FlagContinue
	}
	h[2], h[3] = l.Version, l.Version
	copy(h[8:], l.ISID[:])
	binary.BigEndian.PutUint16(h[14:], l.TSIH)
	binary.BigEndian.PutUint16(h[36:], uint16(l.Status))
}

// Decode reads l from a login header.
func (l *Login) Decode(h *Header) {
	*l = Login{
		Transit:  h[1]&flagTransit != 0,
		Continue: h[1]&FlagContinue != 0,
		Current:  Stage(h[1] >> 2 & 3),
		Next:     Stage(h[1] & 3),
		Version:  h[3],
		ISID:     [6]byte(h[8:]),
		TSIH:     binary.BigEndian.Uint16(h[14:]),
		Status:   LoginStatus(binary.BigEndian.Uint16(h[36:])),
	}
}

// LoginStatus is a status class in the high byte and a detail in the low one.
type LoginStatus uint16

// The statuses of RFC 7143, 11.13.5.
const (
	LoginOK                 LoginStatus = 0x0000
	LoginMovedTemporarily   LoginStatus = 0x0101
	LoginMovedPermanently   LoginStatus = 0x0102
	LoginInitiatorError     LoginStatus = 0x0200
	LoginAuthFailed         LoginStatus = 0x0201
	LoginForbidden          LoginStatus = 0x0202
	LoginNotFound           LoginStatus = 0x0203
	LoginRemoved            LoginStatus = 0x0204
	LoginBadVersion         LoginStatus = 0x0205
	LoginTooManyConnections LoginStatus = 0x0206
	LoginMissingParameter   LoginStatus = 0x0207
	LoginCannotInclude      LoginStatus = 0x0208
	LoginBadSessionType     LoginStatus = 0x0209
	LoginNoSession          LoginStatus = 0x020a
	LoginInvalidRequest     LoginStatus = 0x020b
	LoginTargetError        LoginStatus = 0x0300
	LoginUnavailable        LoginStatus = 0x0301
	LoginOutOfResources     LoginStatus = 0x0302
)

var loginStatusText = map[LoginStatus]string{
	LoginOK:                 "success",
	LoginMovedTemporarily:   "the target has moved for now",
	LoginMovedPermanently:   "the target has moved for good",
	LoginInitiatorError:     "the target found fault with the request",
	LoginAuthFailed:         "authentication failed",
	LoginForbidden:          "this initiator is not allowed in",
	LoginNotFound:           "target not found",
	LoginRemoved:            "the target was removed",
	LoginBadVersion:         "unsupported iSCSI version",
	LoginTooManyConnections: "too many connections",
	LoginMissingParameter:   "a required key is missing",
	LoginCannotInclude:      "the connection cannot join the session",
	LoginBadSessionType:     "unsupported session type",
	LoginNoSession:          "the session does not exist",
	LoginInvalidRequest:     "invalid request during login",
	LoginTargetError:        "the target has a fault",
	LoginUnavailable:        "the target is not available now",
	LoginOutOfResources:     "the target is out of resources",
}

// Class returns 0 for success, 1 for a redirect, 2 for a refusal that is final
// and 3 for one that may pass.
func (s LoginStatus) Class() int { return int(s >> 8) }

// String gives the status in plain words and in numbers.
func (s LoginStatus) String() string {
	text, ok := loginStatusText[s]
	if !ok {
		text = "unknown status"
	}
	return fmt.Sprintf("%s (status class %d, detail %d)", text, s.Class(), uint8(s))
}
