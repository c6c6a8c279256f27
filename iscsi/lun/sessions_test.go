package lun_test

import (
	"testing"

	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestSessionsOverlapIfAnyTwoQueuesHaveOneNameAndISID(t *testing.T) {
	ours := lun.Sessions{InitiatorName: "iqn.a", ISID: [6]byte{0x80, 5: 6}, Queues: 3} // 6, 7 and 4
	for other, want := range map[lun.Sessions]bool{
		{InitiatorName: "iqn.a", ISID: [6]byte{0x80, 5: 4}, Queues: 1}:       true,
		{InitiatorName: "IQN.A", ISID: [6]byte{0x80, 5: 7}, Queues: 1}:       true,
		{InitiatorName: "iqn.a", ISID: [6]byte{0x80, 5: 5}, Queues: 1}:       false,
		{InitiatorName: "iqn.a", ISID: [6]byte{0x80, 5: 5}, Queues: 2}:       true,
		{InitiatorName: "iqn.b", ISID: [6]byte{0x80, 5: 6}, Queues: 3}:       false,
		{InitiatorName: "iqn.a", ISID: [6]byte{0x80, 4: 1, 5: 6}, Queues: 3}: false,
	} {
		if ours.Overlaps(other) != want || other.Overlaps(ours) != want {
			t.Errorf("%v and %v: want %t both ways", ours, other, want)
		}
	}
}
