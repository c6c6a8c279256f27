package iwarp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

// termCode is the layer, the error type and the error code of a Terminate, as
// its first two bytes hold them (RFC 5040, 4.8).
type termCode uint16

const (
	termSourceSTag       termCode = 0x0100
	termSourceBounds     termCode = 0x0101
	termAccess           termCode = 0x0102
	termSourceWrap       termCode = 0x0104
	termCannotInvalidate termCode = 0x0109

	termRDMAPVersion termCode = 0x0205
	termOpcode       termCode = 0x0206
	termStream       termCode = 0x0207
	termInUse        termCode = 0x0209

	termSTag          termCode = 0x1100
	termBounds        termCode = 0x1101
	termWrap          termCode = 0x1103
	termTaggedVersion termCode = 0x1104

	termQueue           termCode = 0x1201
	termNoBuffer        termCode = 0x1202
	termMSN             termCode = 0x1203
	termOffset          termCode = 0x1204
	termTooLong         termCode = 0x1205
	termUntaggedVersion termCode = 0x1206

	termCRC            termCode = 0x2002
	termIRD            termCode = 0x2006
	termNoReadyMessage termCode = 0x2007
)

// termNames also has, by number, the codes that only a peer sends.
var termNames = map[termCode]string{
	termSourceSTag:       "invalid source STag",
	termSourceBounds:     "source out of bounds",
	termAccess:           "access denied",
	0x0103:               "source STag of another stream",
	termSourceWrap:       "source offset wraps",
	termCannotInvalidate: "STag cannot be invalidated",
	termRDMAPVersion:     "bad RDMAP version",
	termOpcode:           "unexpected opcode",
	termStream:           "broken RDMAP stream",
	0x0208:               "device failure",
	termInUse:            "STag cannot be invalidated now",
	termSTag:             "invalid STag",
	termBounds:           "out of bounds",
	0x1102:               "STag of another stream",
	termWrap:             "offset wraps",
	termTaggedVersion:    "bad DDP version",
	termQueue:            "bad queue number",
	termNoBuffer:         "no buffer for the message",
	termMSN:              "bad message sequence number",
	termOffset:           "bad message offset",
	termTooLong:          "message too long",
	termUntaggedVersion:  "bad DDP version",
	0x2001:               "TCP connection lost",
	termCRC:              "bad CRC",
	0x2003:               "bad marker",
	0x2004:               "bad MPA startup frame",
	0x2005:               "local failure",
	termIRD:              "IRD too small",
	termNoReadyMessage:   "no common ready message",
}

// The Terminate's control word, and the parts of the bad segment behind it.
const (
	termControlLen  = 4
	termHasLength   = 0x80
	termHasHeader   = 0x40
	termHasRequest  = 0x20
	maxTerminateLen = termControlLen + lengthLen + untaggedLen + readRequestLen
)

// violation is a rule that the peer broke. It ends the link with a Terminate.
type violation struct {
	code    termCode
	detail  string
	segment []byte // the length and the headers of the bad segment, if they are known
}

func violate(code termCode, format string, args ...any) error {
	return &violation{code: code, detail: fmt.Sprintf(format, args...)}
}

func (v *violation) Error() string {
	return fmt.Sprintf("iWARP error from the peer: %s: %s", termNames[v.code], v.detail)
}

// blame notes, if err is a violation, which segment was at fault.
func blame(err error, h *header, segment []byte) error {
	v, ok := errors.AsType[*violation](err)
	n := h.size()
	if !ok || len(segment) < n {
		return err
	}
	if !h.tagged && h.opcode == opReadRequest && len(segment) >= n+readRequestLen {
		n += readRequestLen
	}
	v.segment = append(binary.BigEndian.AppendUint16(nil, uint16(len(segment))), segment[:n]...)
	return err
}

// payload returns the Terminate's payload.
func (v *violation) payload() []byte {
	flags := bit[uint8](v.segment != nil, termHasLength|termHasHeader) |
		bit[uint8](len(v.segment) > lengthLen+untaggedLen, termHasRequest)
	return append([]byte{byte(v.code >> 8), byte(v.code), flags, 0}, v.segment...)
}

// terminated describes a peer's Terminate. siw on a little-endian host swaps the
// nibbles of the first byte, so both readings are named, with the raw bytes.
func terminated(payload []byte) error {
	reason := "unknown reason"
	if len(payload) >= termControlLen {
		plain := termNames[termCode(payload[0])<<8|termCode(payload[1])]
		swapped := termNames[termCode(bits.RotateLeft8(payload[0], 4))<<8|termCode(payload[1])]
		switch {
		case plain != "" && swapped != "" && plain != swapped:
			reason = plain + " or " + swapped
		case plain != "":
			reason = plain
		case swapped != "":
			reason = swapped
		}
	}
	return fmt.Errorf("the peer terminated the iWARP connection: %s (bytes %x)", reason, payload[:min(len(payload), maxTerminateLen)])
}
