package scsi

import "fmt"

// Status is how a command ended.
type Status uint8

// The statuses of SAM.
const (
	StatusGood                Status = 0x00
	StatusCheckCondition      Status = 0x02 // sense data says why
	StatusConditionMet        Status = 0x04
	StatusBusy                Status = 0x08
	StatusReservationConflict Status = 0x18
	StatusTaskSetFull         Status = 0x28
	StatusACAActive           Status = 0x30
	StatusTaskAborted         Status = 0x40
)

var statusNames = map[Status]string{
	StatusGood:                "good",
	StatusCheckCondition:      "check condition",
	StatusConditionMet:        "condition met",
	StatusBusy:                "busy",
	StatusReservationConflict: "reservation conflict",
	StatusTaskSetFull:         "task set full",
	StatusACAActive:           "ACA active",
	StatusTaskAborted:         "task aborted",
}

func (s Status) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return fmt.Sprintf("status 0x%02x", uint8(s))
}
