// Package pdu encodes and decodes iSCSI protocol data units and text keys
// (RFC 7143, sections 6 and 11). It does no I/O.
package pdu

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// HeaderLen is the size of the basic header segment.
const HeaderLen = 48

// Header is a basic header segment in wire form (RFC 7143, 11.2.1).
type Header [HeaderLen]byte

// Opcode is the kind of a PDU.
type Opcode uint8

// Opcodes that an initiator sends.
const (
	OpNOPOut         Opcode = 0x00
	OpCommand        Opcode = 0x01
	OpTaskManagement Opcode = 0x02
	OpLogin          Opcode = 0x03
	OpText           Opcode = 0x04
	OpDataOut        Opcode = 0x05
	OpLogout         Opcode = 0x06
)

// Opcodes that a target sends.
const (
	OpNOPIn                  Opcode = 0x20
	OpResponse               Opcode = 0x21
	OpTaskManagementResponse Opcode = 0x22
	OpLoginResponse          Opcode = 0x23
	OpTextResponse           Opcode = 0x24
	OpDataIn                 Opcode = 0x25
	OpLogoutResponse         Opcode = 0x26
	OpR2T                    Opcode = 0x31
	OpAsync                  Opcode = 0x32
	OpReject                 Opcode = 0x3f
)

var opcodeNames = map[Opcode]string{
	OpNOPOut: "NOP-Out", OpCommand: "SCSI Command", OpTaskManagement: "Task Management Request",
	OpLogin: "Login Request", OpText: "Text Request", OpDataOut: "Data-Out", OpLogout: "Logout Request",
	OpNOPIn: "NOP-In", OpResponse: "SCSI Response", OpTaskManagementResponse: "Task Management Response",
	OpLoginResponse: "Login Response", OpTextResponse: "Text Response", OpDataIn: "Data-In",
	OpLogoutResponse: "Logout Response", OpR2T: "R2T", OpAsync: "Asynchronous Message", OpReject: "Reject",
}

// String returns the standard's name for the PDU.
func (o Opcode) String() string {
	if name, ok := opcodeNames[o]; ok {
		return name
	}
	return fmt.Sprintf("opcode %#02x", uint8(o))
}

// Bits of Header.Flags. Their meaning depends on the opcode.
const (
	FlagFinal    = 0x80 // most PDUs
	flagTransit  = 0x80 // login
	FlagContinue = 0x40 // login and text

	FlagRead    = 0x40 // SCSI Command
	FlagWrite   = 0x20
	FlagSimple  = 0x01 // the task attribute, in the low three bits
	FlagOrdered = 0x02

	FlagOverflow  = 0x04 // SCSI Response and Data-In
	FlagUnderflow = 0x02
	FlagStatus    = 0x01 // Data-In
)

// Word is the offset of a 32-bit field in a Header.
type Word uint8

// The 32-bit fields. Those that share an offset belong to different PDUs.
const (
	ITT Word = 16

	TTT           Word = 20
	EDTL          Word = 20 // SCSI Command: the expected data transfer length
	ReferencedITT Word = 20 // Task Management Request

	CmdSN     Word = 24 // from the initiator
	ExpStatSN Word = 28
	RefCmdSN  Word = 32 // Task Management Request

	StatSN   Word = 24 // from the target
	ExpCmdSN Word = 28
	MaxCmdSN Word = 32

	DataSN       Word = 36 // also R2TSN and ExpDataSN
	BufferOffset Word = 40
	Residual     Word = 44
	DesiredLen   Word = 44 // R2T
)

// NoTag is the reserved value of an ITT or a TTT.
const NoTag = 0xffffffff

const immediateBit = 0x40

// Reset clears h and starts a PDU of kind op.
func (h *Header) Reset(op Opcode, flags uint8) { *h = Header{0: uint8(op), 1: flags} }

// Opcode returns the kind of the PDU.
func (h *Header) Opcode() Opcode { return Opcode(h[0] & 0x3f) }

// Immediate reports whether the request bypasses the CmdSN order.
func (h *Header) Immediate() bool { return h[0]&immediateBit != 0 }

// SetImmediate marks the request for immediate delivery.
func (h *Header) SetImmediate() { h[0] |= immediateBit }

// Flags returns byte 1.
func (h *Header) Flags() uint8 { return h[1] }

// Function returns the function of a Task Management Request, or the reason
// of a Logout Request.
func (h *Header) Function() uint8 { return h[1] & 0x7f }

// Response returns the outcome of a SCSI, task management or logout response,
// or the reason of a Reject.
func (h *Header) Response() uint8 { return h[2] }

// Status returns the SCSI status of a SCSI Response or a Data-In.
func (h *Header) Status() uint8 { return h[3] }

// SetOutcome sets what Response and Status return.
func (h *Header) SetOutcome(response, status uint8) { h[2], h[3] = response, status }

// AHSLen returns the size of the additional header segments, in bytes.
func (h *Header) AHSLen() int { return int(h[4]) * 4 }

// DataLen returns the size of the data segment without its padding.
func (h *Header) DataLen() int { return int(binary.BigEndian.Uint32(h[4:]) & 0xffffff) }

// SetDataLen sets the size of the data segment, which must be below 16 MiB.
func (h *Header) SetDataLen(n int) { h[5], h[6], h[7] = byte(n>>16), byte(n>>8), byte(n) }

// LUN returns the 8-byte logical unit number.
func (h *Header) LUN() uint64 { return binary.BigEndian.Uint64(h[8:]) }

// SetLUN sets the 8-byte logical unit number.
func (h *Header) SetLUN(lun uint64) { binary.BigEndian.PutUint64(h[8:], lun) }

// Get returns a 32-bit field.
func (h *Header) Get(w Word) uint32 { return binary.BigEndian.Uint32(h[w:]) }

// Set sets a 32-bit field.
func (h *Header) Set(w Word, v uint32) { binary.BigEndian.PutUint32(h[w:], v) }

// Pad returns how many zero bytes follow a segment of n bytes.
func Pad(n int) int { return -n & 3 }

// Before reports whether sequence number a precedes b (RFC 1982).
func Before(a, b uint32) bool { return int32(a-b) < 0 }

// ErrCutShort is the error of Split for a PDU that has less than its header announces.
var ErrCutShort = errors.New("a PDU is cut short")

// Split divides one whole PDU without digests. The data segment's padding may
// be missing, because iSER peers leave it out.
func Split(b []byte) (h *Header, ahs, data []byte, err error) {
	if len(b) < HeaderLen {
		return nil, nil, nil, fmt.Errorf("a PDU of %d bytes is shorter than its header", len(b))
	}
	h, b = (*Header)(b), b[HeaderLen:]
	end := h.AHSLen() + h.DataLen()
	if len(b) < end {
		return nil, nil, nil, fmt.Errorf("%w: a %v announces %d bytes behind its header but has %d", ErrCutShort, h.Opcode(), end, len(b))
	}
	return h, b[:h.AHSLen()], b[h.AHSLen():end], nil
}
