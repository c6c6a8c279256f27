// Package scsi builds and parses SCSI commands and what they return: CDBs,
// statuses, sense data, and the parameter data of a block device (SAM-5, SPC-4
// and SBC-3). It does no I/O.
//
// The parsers take bytes from a peer. They ignore what follows the data's own
// length, keep no reference to their input, and return only printable strings.
package scsi

import "encoding/binary"

var be = binary.BigEndian

// Opcode is the first byte of a CDB.
type Opcode uint8

// The operation codes.
const (
	OpTestUnitReady        Opcode = 0x00
	OpRequestSense         Opcode = 0x03
	OpRead6                Opcode = 0x08
	OpWrite6               Opcode = 0x0a
	OpInquiry              Opcode = 0x12
	OpModeSense6           Opcode = 0x1a
	OpStartStopUnit        Opcode = 0x1b
	OpReadCapacity10       Opcode = 0x25
	OpRead10               Opcode = 0x28
	OpWrite10              Opcode = 0x2a
	OpSynchronizeCache10   Opcode = 0x35
	OpWriteSame10          Opcode = 0x41
	OpUnmap                Opcode = 0x42
	OpModeSense10          Opcode = 0x5a
	OpPersistentReserveIn  Opcode = 0x5e
	OpPersistentReserveOut Opcode = 0x5f
	OpVariableLength       Opcode = 0x7f // READ(32) and WRITE(32) among others
	OpRead16               Opcode = 0x88
	OpWrite16              Opcode = 0x8a
	OpSynchronizeCache16   Opcode = 0x91
	OpWriteSame16          Opcode = 0x93
	OpServiceActionIn16    Opcode = 0x9e // READ CAPACITY(16) among others
	OpReportLUNs           Opcode = 0xa0
	OpMaintenanceIn        Opcode = 0xa3 // REPORT TARGET PORT GROUPS among others
	OpRead12               Opcode = 0xa8
	OpWrite12              Opcode = 0xaa
)

// MaxCDBLen is the size of the longest CDB, in bytes.
const MaxCDBLen = 32

// CDB is a command descriptor block. It is a plain value, so building or
// copying one allocates nothing.
type CDB struct {
	b [MaxCDBLen]byte
	n uint8
}

// groupLen is the length of a CDB by the top three bits of its opcode. The
// reserved and vendor groups fill iSCSI's CDB field.
var groupLen = [8]uint8{6, 10, 10, 16, 16, 12, 16, 16}

// NewCDB copies a CDB from head and then tail, which iSCSI carries in the basic
// header and in an additional one. The opcode decides the length: padding is
// dropped and missing bytes are zero. Only a variable-length CDB is as long as
// what came, between 16 bytes and MaxCDBLen.
func NewCDB(head, tail []byte) CDB {
	var c CDB
	n := copy(c.b[:], head)
	n += copy(c.b[n:], tail)
	c.n = groupLen[c.b[0]>>5]
	if c.Opcode() == OpVariableLength {
		c.n = max(c.n, uint8(n))
	}
	clear(c.b[c.n:])
	return c
}

func newCDB(op Opcode) CDB {
	return CDB{b: [MaxCDBLen]byte{byte(op)}, n: groupLen[op>>5]}
}

// Bytes returns the CDB as it is sent. The slice points into c.
func (c *CDB) Bytes() []byte { return c.b[:c.n] }

// Opcode returns the operation code.
func (c *CDB) Opcode() Opcode { return Opcode(c.b[0]) }

// TestUnitReady builds TEST UNIT READY.
func TestUnitReady() CDB { return newCDB(OpTestUnitReady) }

// StartStopUnit builds a START STOP UNIT that ends once the LUN has started, or
// stopped.
func StartStopUnit(start bool) CDB {
	c := newCDB(OpStartStopUnit)
	if start {
		c.b[4] = 0x01
	}
	return c
}

// SynchronizeCache builds a SYNCHRONIZE CACHE(10) for the whole LUN, which
// suits a LUN of any size.
func SynchronizeCache() CDB { return newCDB(OpSynchronizeCache10) }
