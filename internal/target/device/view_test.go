package device

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const lun1 scsi.LUN = 1 << 48

func smallUnit(t *testing.T) *store.LUN { return openUnit(t, memoryDir(t), pi.None, 512, 8) }

// set changes the units, and drains those that go.
func (r *rig) set(exports ...Export) {
	r.t.Helper()
	drain, err := r.server.Set(exports)
	check(r.t, err)
	for _, wait := range drain {
		wait()
	}
}

// as returns another rig of the same server.
func (r *rig) as(port, user string) *rig {
	other := &rig{t: r.t, Nexus: r.server.Connect(port, user), unit: r.unit}
	r.t.Cleanup(other.Close)
	return other
}

func TestTheLUNOfAnotherUserAnswersEveryOpcodeAsAMissingOneDoes(t *testing.T) {
	r := serve(t, smallUnit(t))
	r.set(Export{LUN: r.unit, Users: []string{"alice"}}, Export{Number: 1, LUN: smallUnit(t), Users: []string{"alice", "bob"}})
	bob := r.as("b", "bob")
	bob.wantBytes(scsi.ReportLUNs(255), "00000008 00000000 0001000000000000")
	r.wantBytes(scsi.ReportLUNs(255), "00000000 00000000")
	r.as("c", "alice").wantBytes(scsi.ReportLUNs(255), "00000010 00000000 0000000000000000 0001000000000000")
	answer := func(lun scsi.LUN, c scsi.CDB) []byte {
		bob.lun = lun
		return append(append(bob.in(c, 512), byte(bob.c.Status)), bob.c.Sense()...)
	}
	commands := []scsi.CDB{scsi.InquiryVPD(scsi.PageSerial, 255), scsi.ReadCapacity16()}
	for op := range 256 {
		commands = append(commands, scsi.NewCDB([]byte{0: byte(op), 4: 255, 8: 1, 15: 0}, nil))
	}
	for _, c := range commands {
		for _, theirs := range []scsi.LUN{0, 0x4000 << 48} { // peripheral and flat addressing
			if got, want := answer(theirs, c), answer(9<<48, c); !bytes.Equal(got, want) {
				t.Errorf("% x: got % x, want % x", c.Bytes(), got, want)
			}
		}
	}
}

func TestAChangeOfLUNsIsAnnouncedOnceToThoseWhoSeeIt(t *testing.T) {
	r := serve(t, smallUnit(t))
	alice, zero, one := r.as("b", "alice"), Export{LUN: r.unit}, Export{Number: 1, LUN: smallUnit(t), Users: []string{"alice"}}
	alice.wantAttention(scsi.CodeReset)
	r.set(zero, one)
	r.wantReady()
	alice.wantAttention(scsi.CodeReportedLUNsChanged)
	alice.wantReady()
	alice.lun = lun1
	alice.wantAttention(scsi.CodeReset)
	alice.wantReady()

	r.set(one, zero)
	alice.wantReady()

	one.Users = nil
	r.set(zero, one)
	alice.wantReady()
	r.in(scsi.ReportLUNs(255), 255) // which takes the attention
	r.wantReady()

	r.set(zero)
	r.wantAttention(scsi.CodeReportedLUNsChanged)
}

func TestAWritePreparedBeforeItsLUNIsWithdrawnNeverLands(t *testing.T) {
	for name, remain := range map[string]int{"removed": 0, "closed to the user": 1} {
		r := serve(t, smallUnit(t))
		r.prepare(write(0, 1), Out, 512)
		r.set([]Export{{LUN: r.unit, Users: []string{}}}[:remain]...)
		r.Execute(&r.c)
		r.wantRefused(scsi.CodeLUNNotSupported)
		if got, _ := r.stored(0, 1); !bytes.Equal(got, make([]byte, 512)) {
			t.Errorf("%s: the block starts % x", name, got[:4])
		}
	}
}

func TestWritesForARemovedDiskDoNotReachItsSuccessor(t *testing.T) {
	r := serve(t, smallUnit(t))
	r.set()
	r.set(Export{LUN: smallUnit(t)})
	for range 3 {
		r.in(scsi.InquiryVPD(scsi.PageSerial, 255), 255)
		r.out(write(0, 1), random(512))
		r.wantRefused(scsi.CodeLUNNotSupported)
	}
	r.as("b", "").wantAttention(scsi.CodeReset)
	r.wantBytes(scsi.Inquiry(1), "00")
	r.wantAttention(scsi.CodeReset)
}

func TestADiskThatComesBackNeedsNoInquiry(t *testing.T) {
	r := serve(t, smallUnit(t))
	r.set(Export{LUN: smallUnit(t)})
	r.set(Export{LUN: r.unit})
	r.wantAttention(scsi.CodeReset)
}

func TestABadSetChangesNothing(t *testing.T) {
	r := serve(t, smallUnit(t))
	other := smallUnit(t)
	if _, err := r.server.Set([]Export{{Number: 1, LUN: other}, {Number: 2, LUN: other}}); err == nil {
		t.Error("one disk is served twice")
	}
	r.wantReady()
}

func TestRemovedUnitsLeaveNothingBehind(t *testing.T) {
	r := serve(t, smallUnit(t))
	for range 5 {
		r.set()
		r.set(Export{LUN: r.unit})
		r.wantAttention(scsi.CodeReset)
		r.wantAttention(scsi.CodeReportedLUNsChanged)
	}
	if s := r.server; len(s.slots) != 1 || len(s.knowsUs) != 1 || len(r.links) != 1 {
		t.Errorf("%d slots, %d ports known, %d links", len(s.slots), len(s.knowsUs), len(r.links))
	}
}

func TestAReservationStaysWithAPortThatChangesItsUser(t *testing.T) {
	r := serve(t, smallUnit(t))
	alice := r.as("port", "alice")
	alice.wantAttention(scsi.CodeReset)
	const exclusiveAccess = 3
	for _, c := range []scsi.ReserveOut{{Action: scsi.ActionRegister, ActionKey: 1}, {Action: scsi.ActionReserve, Type: exclusiveAccess, Key: 1}} {
		list := make([]byte, scsi.ReserveOutLen)
		list[7], list[15] = byte(c.Key), byte(c.ActionKey)
		alice.out(c.CDB(), list)
		alice.wantGood()
	}
	alice.Close()
	bob := r.as("port", "bob")
	bob.wantAttention(scsi.CodeNexusLoss)
	bob.in(read(0, 1), 512)
	bob.wantGood()
	if r.in(read(0, 1), 512); r.c.Status != scsi.StatusReservationConflict {
		t.Errorf("another port got %v", r.c.Status)
	}
}
