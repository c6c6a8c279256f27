package scsi

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

const heldReservation = "00000009 00000010 0102030405060708 00000000 00 05 0000"

func TestReserveOutIsWhatSg3UtilsSends(t *testing.T) {
	const a, b = 0x0102030405060708, 0x1112131415161718
	const keys = " --param-rk=0102030405060708 --param-sark=1112131415161718"
	for args, r := range map[string]ReserveOut{
		"--register --param-aptpl":          {Action: ActionRegister, Persist: true},
		"--register-ignore --param-alltgpt": {Action: ActionRegisterAndIgnore, AllTargetPorts: true},
		"--reserve --prout-type=1":          {Action: ActionReserve, Type: WriteExclusive},
		"--release --prout-type=3":          {Action: ActionRelease, Type: ExclusiveAccess},
		"--clear":                           {Action: ActionClear},
		"--preempt --prout-type=5":          {Action: ActionPreempt, Type: WriteExclusiveRegistrantsOnly},
		"--preempt-abort --prout-type=8":    {Action: ActionPreemptAndAbort, Type: ExclusiveAccessAllRegistrants},
	} {
		r.Key, r.ActionKey = a, b
		out := sgSends(t, "sg_persist", strings.Fields("--no-inquiry --out "+args+keys)...)
		mustMention(t, out, append(dumped(r.Append(nil)), spelled(r.CDB()))...)
		if back, ok := r.CDB().ReserveOut(r.Append(nil)); !ok || back != r {
			t.Errorf("%s decodes as %+v, %v", args, back, ok)
		}
	}
}

func TestReserveInIsWhatSg3UtilsSends(t *testing.T) {
	mustMention(t, sgSends(t, "sg_persist", "--no-inquiry", "--read-keys", "--maxlen=4660"), spelled(ReadKeys(4660)))
	mustMention(t, sgSends(t, "sg_persist", "--no-inquiry", "--read-reservation", "--maxlen=24"), spelled(ReadReservation()))
	mustMention(t, sgSends(t, "sg_persist", "--no-inquiry", "--read-full-status", "--maxlen=4660"), spelled(ReadFullStatus(4660)))
	mustMention(t, sgSends(t, "sg_persist", "--no-inquiry", "--report-capabilities", "--maxlen=8"), spelled(ReserveCapabilities()))
}

// The holder is "a,i,0x800000000001" over iSCSI, and the other a Fibre Channel port with ALL_TG_PT.
const twoRegistrants = "00000009 00000060" +
	"00000000000000a1 00000000 01 05 00000000 0001 00000018 45000014 612c692c3078 383030303030303030303031 0000" +
	"00000000000000b2 00000000 02 00 00000000 0000 00000018 00000000 00000000 2100001b32000001 0000000000000000"

func TestFullStatusNamesTheISCSIPorts(t *testing.T) {
	b := unhex(twoRegistrants)
	want := []Registrant{{Key: 0xa1, Holds: true, Port: "a,i,0x800000000001"}, {Key: 0xb2, AllTargetPorts: true}}
	if got, err := ParseFullStatus(b); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	b[8+23] = 0xff
	if got, err := ParseFullStatus(b); err == nil {
		t.Errorf("a port that ends after the list parses as %+v", got)
	}
}

func TestKeysAreAllThereOrAnError(t *testing.T) {
	b := unhex("00000009 00000010 0102030405060708 0000000000000002 ffffffffffffffff")
	want := Registrations{Generation: 9, Keys: []uint64{0x0102030405060708, 2}}
	if got, err := ParseKeys(b); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	var short *ShortError
	if _, err := ParseKeys(b[:16]); !errors.As(err, &short) || short.Need != 24 {
		t.Errorf("a list cut short: %v", err)
	}
}

func TestReservationIsHeldIfItHasALength(t *testing.T) {
	for data, want := range map[string]Reservation{
		heldReservation:     {Generation: 9, Held: true, Key: 0x0102030405060708, Type: WriteExclusiveRegistrantsOnly},
		"00000003 00000000": {Generation: 3},
	} {
		if got, err := ParseReservation(unhex(data)); err != nil || got != want {
			t.Errorf("%s parses as %+v, %v", data, got, err)
		}
	}
	if got, err := ParseReservation(unhex(heldReservation)[:16]); err == nil {
		t.Errorf("half a reservation parses as %+v", got)
	}
}

func TestReservationTypesParseByNameAndNumber(t *testing.T) {
	for text, want := range map[string]ReservationType{
		"write-exclusive": 1, "Exclusive-Access": 3, "5": 5, "exclusive-access-registrants-only": 6,
		"write-exclusive-all-registrants": 7, ExclusiveAccessAllRegistrants.String(): 8, "": 0, "2": 0, "9": 0,
	} {
		if got, err := ParseReservationType(text); got != want || (err == nil) != want.Valid() {
			t.Errorf("%q parses as %v, %v", text, got, err)
		}
	}
}
