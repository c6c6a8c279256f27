package pdu

import (
	"encoding/binary"
	"errors"
)

const (
	cdbOffset      = 32
	headerCDBLen   = HeaderLen - cdbOffset
	ahsExtendedCDB = 1
)

// MaxCDBLen is the size of the longest CDB that this package carries.
const MaxCDBLen = 32

// MaxAHSLen is the size of the additional header for the longest CDB.
const MaxAHSLen = 4 + MaxCDBLen - headerCDBLen

// SetCDB puts a CDB of up to MaxCDBLen bytes into a SCSI Command. What does not
// fit goes into an additional header (RFC 7143, 11.2.2.3), which is built in
// buf and returned.
func (h *Header) SetCDB(cdb []byte, buf *[MaxAHSLen]byte) (ahs []byte) {
	rest := cdb[copy(h[cdbOffset:], cdb):]
	if len(rest) == 0 {
		return nil
	}
	*buf = [MaxAHSLen]byte{1: byte(len(rest) + 1), 2: ahsExtendedCDB}
	n := 4 + copy(buf[4:], rest)
	n += Pad(n)
	h[4] = byte(n / 4)
	return buf[:n]
}

// CDB returns the CDB of a SCSI Command in buf: the header's 16 bytes, and the
// rest if ahs holds an extended CDB. Other additional headers are skipped.
func (h *Header) CDB(ahs []byte, buf *[MaxCDBLen]byte) ([]byte, error) {
	cdb := buf[:copy(buf[:], h[cdbOffset:])]
	for len(ahs) >= 4 {
		end := 3 + int(binary.BigEndian.Uint16(ahs))
		if end < 4 || end > len(ahs) {
			return nil, errors.New("an additional header has a wrong length")
		}
		if ahs[2]&0x3f == ahsExtendedCDB {
			if len(cdb)+end-4 > MaxCDBLen {
				return nil, errors.New("the CDB is longer than 32 bytes")
			}
			cdb = append(cdb, ahs[4:end]...)
		}
		ahs = ahs[min(end+Pad(end), len(ahs)):]
	}
	return cdb, nil
}

// Sense returns the sense data in the data segment of a SCSI Response or an
// Asynchronous Message (RFC 7143, 11.4.7), cut to what arrived.
func Sense(data []byte) []byte {
	if len(data) < 2 {
		return nil
	}
	return data[2:min(2+int(binary.BigEndian.Uint16(data)), len(data))]
}

// AppendSense appends sense data to the data segment of a SCSI Response.
func AppendSense(data, sense []byte) []byte {
	return append(binary.BigEndian.AppendUint16(data, uint16(len(sense))), sense...)
}
