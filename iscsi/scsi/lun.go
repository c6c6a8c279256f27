package scsi

import (
	"fmt"
	"math"
	"strconv"
)

// LUN is the 8-byte address of a logical unit, read as a big-endian number. One
// LUN number can have two addresses, so send the one that REPORT LUNS lists.
type LUN uint64

// MaxLUNNumber is the largest number that flat addressing holds.
const MaxLUNNumber = 1<<14 - 1

const (
	lunShift = 48 // a single-level address fills the first two bytes
	lunFlat  = 0x4000
)

// NewLUN returns the usual address of LUN number n: peripheral below 256 and
// flat from there. ok is false if n is negative or above MaxLUNNumber.
func NewLUN(n int) (l LUN, ok bool) {
	if n < 0 || n > MaxLUNNumber {
		return 0, false
	}
	if n > math.MaxUint8 {
		n |= lunFlat
	}
	return LUN(n) << lunShift, true
}

// Number returns the number in a single-level peripheral or flat address. The
// bus of a peripheral address counts as its high bits, as some targets mean it.
// ok is false for any other address.
func (l LUN) Number() (n int, ok bool) {
	first := int(l >> lunShift)
	if l<<(64-lunShift) != 0 || first > lunFlat|MaxLUNNumber {
		return 0, false
	}
	return first & MaxLUNNumber, true
}

// String returns the number, or all 8 bytes in hex if there is none.
func (l LUN) String() string {
	if n, ok := l.Number(); ok {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("0x%016x", uint64(l))
}

// ReportLUNs builds a REPORT LUNS for up to n bytes: 8, and 8 for each LUN.
func ReportLUNs(n uint32) CDB {
	c := newCDB(OpReportLUNs)
	be.PutUint32(c.b[6:], n)
	return c
}

// ParseLUNs decodes REPORT LUNS data. If the list is cut short, it returns the
// LUNs that came together with a *ShortError.
func ParseLUNs(b []byte) ([]LUN, error) {
	const what, headerLen, entryLen = "REPORT LUNS data", 8, 8
	if len(b) < headerLen {
		return nil, &ShortError{what, len(b), headerLen}
	}
	need := int(min(headerLen+uint64(be.Uint32(b)), math.MaxInt32))
	var luns []LUN
	for list := b[headerLen:min(need, len(b))]; len(list) >= entryLen; list = list[entryLen:] {
		luns = append(luns, LUN(be.Uint64(list)))
	}
	if len(b) < need {
		return luns, &ShortError{what, len(b), need}
	}
	return luns, nil
}
