package vhostscsi

import (
	"errors"
	"math"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The response codes of virtio-scsi. With responseOK, the SCSI status counts.
const (
	responseOK               = 0
	responseOverrun          = 1
	responseBadTarget        = 3
	responseTransportFailure = 6
	responseFailure          = 9
	responseRejected         = 11
)

const codeTargetFailure scsi.Code = 0x4400

// result is how a command ends.
type result struct {
	response uint8
	status   scsi.Status
	key      scsi.SenseKey
	code     scsi.Code
	moved    int // bytes of data
}

var (
	good      = result{}
	malformed = result{response: responseFailure}
	overrun   = result{response: responseOverrun}

	invalidOpcode    = check(scsi.KeyIllegalRequest, scsi.CodeInvalidOpcode)
	invalidField     = check(scsi.KeyIllegalRequest, scsi.CodeInvalidFieldInCDB)
	invalidParameter = check(scsi.KeyIllegalRequest, scsi.CodeInvalidParameter)
	invalidListLen   = check(scsi.KeyIllegalRequest, scsi.CodeParameterListLength)
	invalidLength    = check(scsi.KeyIllegalRequest, scsi.CodeInvalidFieldInIU)
	outOfRange       = check(scsi.KeyIllegalRequest, scsi.CodeLBAOutOfRange)
	writeProtected   = check(scsi.KeyDataProtect, scsi.CodeWriteProtected)
)

// check is a CHECK CONDITION. Its sense data names no block, because a guest would
// take those before that one for done, and a request that fails vouches for none.
func check(key scsi.SenseKey, code scsi.Code) result {
	return result{status: scsi.StatusCheckCondition, key: key, code: code}
}

// encode fills in the response to a command whose buffer has room for size bytes of data.
func (r result) encode(b *[responseLen]byte, size int) {
	if r.status == scsi.StatusCheckCondition {
		sense := scsi.Sense{Key: r.key, Code: r.code}.Append(b[senseAt:senseAt], false)
		le.PutUint32(b[0:], uint32(len(sense)))
	}
	le.PutUint32(b[4:], uint32(min(size-r.moved, math.MaxUint32)))
	b[10], b[11] = byte(r.status), r.response
}

var piCodes = map[pi.Field]scsi.Code{
	pi.FieldGuard:  scsi.CodeGuardCheck,
	pi.FieldAppTag: scsi.CodeAppTagCheck,
	pi.FieldRefTag: scsi.CodeRefTagCheck,
}

// failureOf keeps the kind of an error of the block seam.
func failureOf(err error) result {
	if err == nil {
		return good
	}
	bad, isPI := errors.AsType[*lun.PIError](err)
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case errors.Is(err, block.ErrWritesLost):
		// Linux would repeat the flush after this code with MEDIUM ERROR, and report only the last try.
		return check(scsi.KeyHardwareError, scsi.CodeWriteError)
	case isPI:
		return check(scsi.KeyAbortedCommand, piCodes[bad.Field])
	case errors.Is(err, block.ErrReservation):
		return result{status: scsi.StatusReservationConflict}
	case errors.Is(err, block.ErrNoSpace):
		return check(scsi.KeyDataProtect, scsi.CodeNoSpace)
	case errors.Is(err, block.ErrReadOnly):
		return writeProtected
	case errors.Is(err, block.ErrMedium):
		return check(scsi.KeyMediumError, sense.Code)
	case errors.Is(err, block.ErrTransport), errors.Is(err, block.ErrShutdown):
		return result{response: responseTransportFailure}
	}
	return check(scsi.KeyHardwareError, codeTargetFailure)
}

// refusalOf is failureOf for a command that passed through, where the LUN's own words count.
func refusalOf(err error) result {
	sense, _ := errors.AsType[scsi.Sense](err)
	status, _ := errors.AsType[iscsi.StatusError](err)
	_, lost := errors.AsType[*iscsi.LostError](err)
	switch s := scsi.Status(status); {
	case lost, errors.Is(err, block.ErrTransport):
		return result{response: responseTransportFailure}
	case sense.Key > scsi.KeyRecoveredError: // a guest takes the others for success
		return check(sense.Key, sense.Code)
	case s == scsi.StatusReservationConflict, s == scsi.StatusBusy, s == scsi.StatusTaskSetFull:
		return result{status: s}
	}
	return failureOf(err)
}
