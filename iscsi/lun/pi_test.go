package lun_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The type 1 tuple is the one that LIO stores for this block.
func TestWriteCarriesTheTupleOfItsType(t *testing.T) {
	for typ, want := range map[pi.Type]string{pi.Type1: "\x4f\x10\x00\x00\x00\x00\x00\x08", pi.Type2: "\x4f\x10\x00\x00\x00\x00\x00\x08", pi.Type3: "\x4f\x10\x00\x00\x00\x00\x00\x00"} {
		dev := newDevice()
		dev.piType, dev.blocks = typ, 1<<33
		must(t, open(t, dev).write((1<<32+8)*512, ramp(512)))
		if got := dev.block(1<<32 + 8)[512:]; string(got) != want {
			t.Errorf("type %d: the tuple is % x", typ, got)
		}
		if cdb := dev.commands()[0]; (len(cdb) == 32) != (typ == pi.Type2) {
			t.Errorf("type %d: the CDB is % x", typ, cdb)
		}
	}
}

func wantPIError(t *testing.T, d *disk, want lun.PIError) {
	t.Helper()
	_, err := d.read(0, 4096)
	e := <-d.events
	if got, ok := errors.AsType[*lun.PIError](e.Err); err == nil || !ok || *got != want || d.Stats().PIErrors != 1 {
		t.Errorf("error %v, event %v, want %v", err, e, &want)
	}
}

func TestInitiatorFindsABlockFromAnotherLBA(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	must(t, d.write(0, ramp(4096)))
	dev.set(func() { copy(dev.block(5), dev.block(2)) })
	wantPIError(t, d, lun.PIError{LBA: 5, Field: pi.FieldRefTag, Expected: 5, Actual: 2, HasValues: true})
}

func TestTargetsPIErrorIsReadAgainForItsValues(t *testing.T) {
	refusal := answer{Sense: scsi.Sense{Key: 0xb, Code: 0x1001, HasInfo: true, Info: 3}}
	dev := newDevice()
	d := open(t, dev)
	must(t, d.write(0, ramp(4096)))
	dev.set(func() { dev.block(3)[513] ^= 1 })
	dev.script(0x88, refusal)
	wantPIError(t, d, lun.PIError{LBA: 3, Field: pi.FieldGuard, Expected: 0x4f10, Actual: 0x4f11, HasValues: true, ByTarget: true})
	if cdbs := dev.commands(); len(cdbs) != 3 || cdbs[2][1]>>5 != 3 {
		t.Errorf("sent % x", cdbs)
	}

	d = open(t, dev)
	must(t, d.write(0, ramp(4096)))
	dev.script(0x88, refusal) // and the second read shows nothing wrong
	wantPIError(t, d, lun.PIError{LBA: 3, Field: pi.FieldGuard, ByTarget: true})
}

func TestStatsTellVerifiedBlocksFromUnwrittenOnes(t *testing.T) {
	d := open(t, newDevice())
	must(t, d.write(0, ramp(1536)))
	_, err := d.read(0, 4096)
	want := lun.Stats{Reads: 1, Writes: 1, ReadBytes: 4096, WriteBytes: 1536, PIBlocksVerified: 3, PIBlocksUnchecked: 5, CopiedBytes: 4096 + 1536}
	if got := d.Stats(); err != nil || got != want {
		t.Errorf("Stats() = %+v, error %v", got, err)
	}
}

func TestAllZeroTupleIsNamed(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	dev.set(func() { clear(dev.block(1)) })
	if _, err := d.read(512, 512); err == nil || !strings.Contains(err.Error(), "all-zero PI") {
		t.Errorf("read error = %v", err)
	}
}
