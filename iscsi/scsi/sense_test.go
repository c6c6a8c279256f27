package scsi

import (
	"errors"
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func TestParseSense(t *testing.T) {
	guard := Sense{Key: KeyAbortedCommand, Code: CodeGuardCheck}
	at := func(lba uint64) Sense { return Sense{Key: guard.Key, Code: guard.Code, HasInfo: true, Info: lba} }
	for name, tc := range map[string]struct {
		data string
		want Sense
	}{
		"fixed":                  {"f0 00 0b 00000008 0a 00000000 1001 00000000", at(8)},
		"fixed, invalid info":    {"70 00 0b 00000008 0a 00000000 1001 00000000", guard},
		"fixed, flags by key":    {"70 00 eb 00000000 0a 00000000 1001 00000000", guard},
		"fixed, deferred":        {"71 00 03 00000000 06 00000000 0c00", Sense{Key: KeyMediumError, Code: CodeWriteError, Deferred: true}},
		"fixed, cut in the info": {"f0 00 06 0000", Sense{Key: KeyUnitAttention}},
		"fixed, stale tail":      {"70 00 06 00000000 00 00000000 2901", Sense{Key: KeyUnitAttention}},
		"descriptor":             {"72 0b 1001 000000 0c 000a8000 0000000100000002", at(1<<32 + 2)},
		"descriptor, info last":  {"72 0b 1001 000000 14 0206000080000000 000a8000 0000000000000007", at(7)},
		"descriptor, invalid":    {"72 0b 1001 000000 0c 000a0000 0000000000000007", guard},
		"descriptor, cut":        {"72 0b 1001 000000 0c 000a8000 00000000", guard},
		"descriptor, overrun":    {"72 0b 1001 000000 ff 80ff8000 0000000000000007", guard},
		"descriptor, header":     {"72 0b 1001", guard},
	} {
		if got, err := ParseSense(unhex(tc.data)); err != nil || got != tc.want {
			t.Errorf("%s: %#v, %v; want %#v", name, got, err, tc.want)
		}
	}
}

func TestSenseWithoutAKeyOrAKnownFormatIsRefused(t *testing.T) {
	for _, data := range []string{"", "70 00", "00 00 00 00 00 00 00 00", "7f 00 05 00"} {
		if s, err := ParseSense(unhex(data)); err == nil {
			t.Errorf("%q parses as %v", data, s)
		}
	}
}

func TestSg3UtilsReadsOurSense(t *testing.T) {
	for _, tc := range []struct {
		sense      Sense
		descriptor bool
		want       []string
	}{
		{
			Sense{Key: KeyAbortedCommand, Code: CodeGuardCheck, HasInfo: true, Info: 0xffffffff}, false,
			[]string{"Fixed format, current", "Aborted Command", "guard check failed", "Info fld=0xffffffff"},
		},
		{
			Sense{Key: KeyAbortedCommand, Code: CodeRefTagCheck, HasInfo: true, Info: 1 << 32}, false,
			[]string{"Descriptor format, current", "reference tag check failed", "Information: 0x0000000100000000"},
		},
		{
			Sense{Key: KeyMediumError, Code: CodeWriteError, Deferred: true}, true,
			[]string{"Descriptor format", "deferred", "Medium Error", "Write error"},
		},
	} {
		mustMention(t, sg(t, tc.sense.Append(nil, tc.descriptor), "sg_decode_sense", "--file=-"), tc.want...)
	}
}

func TestNamedCodesMeanTheSameToSg3Utils(t *testing.T) {
	for code, want := range map[Code]string{
		CodeBecomingReady: "becoming ready", CodeStartRequired: "initializing command required",
		CodeALUATransition: "state transition", CodeALUAStandby: "standby state", CodeALUAUnavailable: "unavailable state",
		CodeInvalidFieldInIU: "command information unit", CodeAppTagCheck: "application tag check",
		CodeReadError: "Unrecovered read error", CodeInvalidOpcode: "operation code", CodeLBAOutOfRange: "out of range",
		CodeInvalidFieldInCDB: "field in cdb", CodeLUNNotSupported: "unit not supported", CodeWriteProtected: "Write protected",
		CodeNoSpace: "Space allocation failed", CodeReset: "Power on, reset", CodePowerOn: "Power on occurred",
		CodeLUNReset: "Bus device reset function", CodeNexusLoss: "nexus loss", CodeModeChanged: "Mode parameters changed",
		CodeCapacityChanged: "Capacity data has changed", CodeSavingNotSupported: "Saving parameters",
		CodeReportedLUNsChanged: "luns data has changed",
	} {
		mustMention(t, sg(t, Sense{Key: KeyIllegalRequest, Code: code}.Append(nil, false), "sg_decode_sense", "--file=-"), want)
	}
}

func TestSenseSpeaksInWordsAndNumbers(t *testing.T) {
	for want, s := range map[string]Sense{
		"aborted command: guard check failed (sense 0b/10/01, information 0)":   {Key: 0xb, Code: 0x1001, HasInfo: true},
		"not ready (sense 02/7f/7f)":                                            {Key: 2, Code: 0x7f7f},
		"hardware error: vendor's own code (sense 04/44/a1)":                    {Key: 4, Code: 0x44a1},
		"an earlier command failed: medium error: write error (sense 03/0c/00)": {Key: 3, Code: 0x0c00, Deferred: true},
	} {
		if got := s.Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWrappedSenseCanBeCompared(t *testing.T) {
	err := fmt.Errorf("probe: %w", Sense{Key: KeyUnitAttention, Code: CodePowerOn})
	if !errors.Is(err, Sense{Key: KeyUnitAttention, Code: CodePowerOn}) || errors.Is(err, Sense{Key: KeyUnitAttention}) {
		t.Errorf("errors.Is does not go by value for %v", err)
	}
}

func TestOnlyPICodesBlameAField(t *testing.T) {
	for code, want := range map[Code]pi.Field{0x1000: 0, 0x1001: pi.FieldGuard, 0x1002: pi.FieldAppTag, 0x1003: pi.FieldRefTag, 0x1101: 0} {
		if got := code.PIField(); got != want {
			t.Errorf("%04x blames %v, want %v", uint16(code), got, want)
		}
	}
}

func TestUnknownStatusKeepsItsNumber(t *testing.T) {
	if got := fmt.Sprint(Status(0x28), "; ", Status(0x99)); got != "task set full; status 0x99" {
		t.Error(got)
	}
}
