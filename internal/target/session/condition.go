package session

import (
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Condition is a fault in a write's data that costs only its command. It is
// reported once the rest of the burst has passed (RFC 7143, 7.8 and 11.4.7.2).
type Condition scsi.Code

// The conditions.
const (
	errUnsolicited Condition = 0x0c0c
	ErrWrongAmount Condition = 0x0c0d
	// ErrSequence is "protocol service CRC error": a Data-Out that is out of
	// sequence stands for an earlier one that was lost (RFC 7143, 7.9).
	ErrSequence Condition = 0x4705
)

func (c Condition) Error() string { return fmt.Sprintf("iSCSI condition %#04x", uint16(c)) }

// InSequence reports whether a Data-Out has this number and offset.
func InSequence(h *pdu.Header, dataSN uint32, offset int) bool {
	return h.Get(pdu.DataSN) == dataSN && int(h.Get(pdu.BufferOffset)) == offset
}

func (t *Task) failWith(c Condition) {
	t.Fail(scsi.Sense{Key: scsi.KeyAbortedCommand, Code: scsi.Code(c)})
	t.finished = true
}
