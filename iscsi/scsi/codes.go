package scsi

import (
	"fmt"

	"github.com/iserctl/iserctl/pi"
)

// SenseKey is the class of a failure.
type SenseKey uint8

// The sense keys that callers act on.
const (
	KeyRecoveredError SenseKey = 0x1 // the command succeeded
	KeyNotReady       SenseKey = 0x2
	KeyMediumError    SenseKey = 0x3
	KeyHardwareError  SenseKey = 0x4
	KeyIllegalRequest SenseKey = 0x5
	KeyUnitAttention  SenseKey = 0x6 // the command did not run; send it again
	KeyDataProtect    SenseKey = 0x7
	KeyAbortedCommand SenseKey = 0xb
)

var keyNames = [16]string{
	"no sense", "recovered error", "not ready", "medium error",
	"hardware error", "illegal request", "unit attention", "data protect",
	"blank check", "vendor specific", "copy aborted", "aborted command",
	"equal", "volume overflow", "miscompare", "completed",
}

func (k SenseKey) String() string {
	if int(k) < len(keyNames) {
		return keyNames[k]
	}
	return fmt.Sprintf("sense key 0x%02x", uint8(k))
}

// Code is an additional sense code (ASC) above its qualifier (ASCQ).
type Code uint16

// The codes that callers act on.
const (
	CodeBecomingReady          Code = 0x0401
	CodeStartRequired          Code = 0x0402
	CodeALUATransition         Code = 0x040a
	CodeALUAStandby            Code = 0x040b
	CodeALUAUnavailable        Code = 0x040c
	CodeWriteError             Code = 0x0c00
	CodeInvalidFieldInIU       Code = 0x0e03 // the transport's fields contradict the CDB
	CodeGuardCheck             Code = 0x1001
	CodeAppTagCheck            Code = 0x1002
	CodeRefTagCheck            Code = 0x1003
	CodeReadError              Code = 0x1100
	CodeParameterListLength    Code = 0x1a00
	CodeInvalidOpcode          Code = 0x2000
	CodeLBAOutOfRange          Code = 0x2100
	CodeInvalidFieldInCDB      Code = 0x2400
	CodeLUNNotSupported        Code = 0x2500
	CodeInvalidParameter       Code = 0x2600
	CodeInvalidRelease         Code = 0x2604
	CodeWriteProtected         Code = 0x2700
	CodeNoSpace                Code = 0x2707
	CodeReset                  Code = 0x2900 // a power-on or any reset
	CodePowerOn                Code = 0x2901
	CodeLUNReset               Code = 0x2903
	CodeNexusLoss              Code = 0x2907 // an earlier session ended, and the target kept running
	CodeModeChanged            Code = 0x2a01
	CodeReservationsPreempted  Code = 0x2a03
	CodeReservationsReleased   Code = 0x2a04
	CodeRegistrationsPreempted Code = 0x2a05
	CodeAccessStateChanged     Code = 0x2a06
	CodeCapacityChanged        Code = 0x2a09
	codeSpaceLow               Code = 0x3807
	CodeSavingNotSupported     Code = 0x3900
	CodeReportedLUNsChanged    Code = 0x3f0e
	CodeTooManyRegistrations   Code = 0x5504
)

// ASC returns the code without its qualifier.
func (c Code) ASC() uint8 { return uint8(c >> 8) }

// PIField returns the tuple field that c blames, or 0 if c is not about PI.
func (c Code) PIField() pi.Field {
	switch c {
	case CodeGuardCheck:
		return pi.FieldGuard
	case CodeAppTagCheck:
		return pi.FieldAppTag
	case CodeRefTagCheck:
		return pi.FieldRefTag
	}
	return 0
}

// words explains c, or returns "" where only the numbers can be trusted.
func (c Code) words() string {
	if c.ASC() >= 0x80 || uint8(c) >= 0x80 {
		if words, known := vendorWords[c]; known {
			return "vendor's own code, which " + words
		}
		return "vendor's own code"
	}
	return codeWords[c]
}

// vendorWords names the array, because the same code can mean anything on another.
var vendorWords = map[Code]string{
	0x0481: "on an E-series means that its controllers' firmware differs",
	0x04a1: "on an E-series means that it is pausing I/O",
	0x8b02: "on an E-series means that it is pausing I/O",
	0x9401: "on an E-series means that the other controller owns the LUN",
	0xa102: "on an E-series means that it is pausing I/O",
	0xc101: "on an ETERNUS means that it is changing controllers",
}

var codeWords = map[Code]string{
	0x0300:                     "write fault",
	0x0400:                     "the LUN gives no cause",
	CodeBecomingReady:          "the LUN is becoming ready",
	CodeStartRequired:          "the LUN is stopped and needs START STOP UNIT",
	0x0403:                     "the LUN needs an operator",
	0x0404:                     "the LUN is being formatted",
	0x0405:                     "the LUN is being rebuilt",
	0x0406:                     "the LUN is recalculating its redundancy",
	0x0407:                     "the LUN is busy with an operation",
	0x0408:                     "the LUN is busy with a long write",
	0x0409:                     "the LUN is testing itself",
	CodeALUATransition:         "this path is changing its access state",
	CodeALUAStandby:            "this path is on standby",
	CodeALUAUnavailable:        "this path is unavailable",
	0x0411:                     "the LUN waits for leave to spin up",
	0x0412:                     "the LUN is offline",
	0x0414:                     "the LUN is allocating space",
	0x041a:                     "the LUN is starting or stopping",
	0x041b:                     "the LUN is being sanitized",
	0x041d:                     "the LUN is being configured",
	0x0424:                     "the LUN is retiring a part of its medium",
	0x0425:                     "the LUN is restoring a part of its medium",
	0x0800:                     "the target cannot reach the LUN's storage",
	0x0801:                     "the LUN's storage timed out",
	CodeWriteError:             "write error",
	0x0c0c:                     "unexpected unsolicited data",
	0x0c0d:                     "not enough unsolicited data",
	CodeInvalidFieldInIU:       "the transfer's length or direction does not fit the command",
	CodeGuardCheck:             "guard check failed",
	CodeAppTagCheck:            "application tag check failed",
	CodeRefTagCheck:            "reference tag check failed",
	CodeReadError:              "unrecovered read error",
	CodeParameterListLength:    "wrong parameter list length",
	0x1d00:                     "the data differs from what was expected",
	CodeInvalidOpcode:          "the command is not supported",
	0x2002:                     "access denied",
	CodeLBAOutOfRange:          "block address out of range",
	CodeInvalidFieldInCDB:      "invalid field in the command",
	CodeLUNNotSupported:        "no such LUN",
	CodeInvalidParameter:       "invalid field in the parameter list",
	CodeInvalidRelease:         "invalid release of a persistent reservation",
	CodeWriteProtected:         "the LUN is write-protected",
	0x2701:                     "the LUN is write-protected by hardware",
	0x2702:                     "the LUN is write-protected by software",
	CodeNoSpace:                "the target has no space left for this LUN",
	0x2800:                     "the LUN became ready and its medium may have changed",
	CodeReset:                  "the target was powered on or reset",
	CodePowerOn:                "the target was powered on",
	0x2902:                     "the bus was reset",
	CodeLUNReset:               "the LUN was reset",
	0x2904:                     "the target reset itself",
	CodeNexusLoss:              "an earlier session was lost",
	CodeModeChanged:            "mode parameters changed",
	CodeReservationsPreempted:  "reservations were preempted",
	CodeReservationsReleased:   "reservations were released",
	CodeRegistrationsPreempted: "registrations were preempted",
	CodeAccessStateChanged:     "a path's access state changed",
	0x2a07:                     "a path failed to change its access state",
	CodeCapacityChanged:        "the LUN's capacity changed",
	0x2c00:                     "commands came in the wrong order",
	0x2f00:                     "another initiator cleared the commands",
	0x3100:                     "the medium's format is corrupt",
	codeSpaceLow:               "the thin LUN is nearly out of space",
	CodeSavingNotSupported:     "parameters cannot be saved",
	0x3a00:                     "no medium",
	0x3a01:                     "no medium",
	0x3a02:                     "no medium",
	0x3e01:                     "the LUN has failed",
	0x3f01:                     "the target's firmware changed",
	0x3f03:                     "the inquiry data changed",
	CodeReportedLUNsChanged:    "the list of LUNs changed",
	0x4400:                     "internal target failure",
	0x4705:                     "a digest was wrong",
	0x4b00:                     "error in the data phase",
	0x4e00:                     "overlapped commands",
	0x5503:                     "the target is short of resources",
	CodeTooManyRegistrations:   "the target has no room for another registration",
	0x5d00:                     "the device predicts its own failure",
}
