package daemon

import (
	"bytes"
	"errors"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func TestOnlyAFieldKnownToBeZeroSuggestsAnAllZeroTuple(t *testing.T) {
	for e, want := range map[lun.PIError]bool{
		{HasValues: true, Expected: 7}:            true,
		{HasValues: true, Expected: 7, Actual: 1}: false,
		{HasValues: true, Write: true}:            false,
		{ByTarget: true}:                          false,
	} {
		if _, noted := piFields(&e)["note"]; noted != want {
			t.Errorf("%+v has a note: %v", e, noted)
		}
	}
}

func TestEachEventIsOnePrintableLine(t *testing.T) {
	for want, err := range map[string]error{
		`msg="PI error" actual=0x00000009 expected=0x00000007 field=ref_tag found_by=initiator lba=7 op=read where=target-to-iserctl`: &lun.PIError{
			LBA: 7, Field: pi.FieldRefTag, Expected: 7, Actual: 9, HasValues: true,
		},
		`msg="PI error" field=guard found_by=target lba=7 op=write where=iserctl-to-target`: &lun.PIError{
			LBA: 7, Field: pi.FieldGuard, Write: true, ByTarget: true,
		},
		`msg="PI error" field=guard found_by=target lba=7 op=read where=medium`:             &lun.PIError{LBA: 7, Field: pi.FieldGuard, ByTarget: true},
		`msg="PI error" field=guard found_by=initiator lba=7 op=write where=inside-iserctl`: &lun.PIError{LBA: 7, Field: pi.FieldGuard, Write: true},
		`msg="PI error" field=guard found_by=initiator lba=7 op=write where=application-to-iserctl`: &lun.PIError{
			LBA: 7, Field: pi.FieldGuard, Write: true, OnArrival: true,
		},
		`msg="command failed" error="a\nb\x1b"`: errors.New("a\nb\x1b"),
	} {
		var out bytes.Buffer
		a := attachment{log: logging.New(&out, logging.Text)}
		a.log.Formatter.(*logrus.TextFormatter).DisableTimestamp = true
		a.logEvent(lun.Event{Err: err})
		if got := out.String(); got != "level=error "+want+"\n" {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}
