package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

var (
	fields = []pi.Field{pi.FieldGuard, pi.FieldAppTag, pi.FieldRefTag}

	// Each of these is one operation for a write, and one for a read.
	operations = map[string]pi.Signature{
		"write insert and read strip":              {Memory: pi.DataOnly, Wire: true},
		"pass, interleaved":                        {Memory: pi.Interleaved, Wire: true},
		"pass, separate":                           {Memory: pi.Separate, Wire: true},
		"write strip and read insert, interleaved": {Memory: pi.Interleaved},
		"write strip and read insert, separate":    {Memory: pi.Separate},
	}

	// targetChecks is what each PROTECT value has a target compare, as far as it knows what to expect.
	targetChecks = map[scsi.Protect]pi.Field{
		scsi.ProtectAll:       allFields,
		scsi.ProtectTags:      pi.FieldAppTag | pi.FieldRefTag,
		scsi.ProtectUnchecked: 0,
		scsi.ProtectGuard:     pi.FieldGuard,
	}
)

func TestSignatureOperations(t *testing.T) {
	forEachProtectedSession(t, map[string]func(*testing.T, *exchange){
		"data and tuples arrive":          testArrival,
		"the initiator checks each field": testInitiatorChecks,
		"the target checks each field":    testTargetChecks,
		"the mask picks the tag's bits":   testMask,
	})
}

func testArrival(t *testing.T, x *exchange) {
	// Long enough for several PDUs, bursts and FPDUs, which end inside blocks.
	blocks := x.blocks(300<<10/x.BlockSize + 1)
	x.store(x.blocks(len(blocks)))
	x.must(x.write(blocks, scsi.ProtectAll, allFields))
	if x.sig.Wire {
		x.expect("stored", x.stored(len(blocks)), blocks)
	} else {
		x.expect("stored", x.stored(len(blocks)), x.asTheTargetTags(blocks))
	}

	got, task := x.read(len(blocks), scsi.ProtectAll, allFields)
	x.must(task)
	if x.sig.Wire && task.PI.Verified != len(blocks) {
		t.Errorf("%d of %d blocks were verified", task.PI.Verified, len(blocks))
	}
	x.expect("read", got, blocks)
}

func testInitiatorChecks(t *testing.T, x *exchange) {
	for _, field := range fields {
		for _, check := range []pi.Field{allFields, field, allFields &^ field, 0} {
			blocks := x.blocks(fewBlocks)
			want := spoil(blocks, field)
			if check&field == 0 || field == pi.FieldRefTag && x.PIType == 3 {
				want = pi.Mismatch{}
			}
			what := fmt.Sprintf("a bad %v with checks %03b", field, check)

			if x.sig.Memory != pi.DataOnly {
				if task := x.write(blocks, scsi.ProtectUnchecked, check); task.Err != nil || task.PI.First != want {
					t.Errorf("write of %s: %+v, %v; want %+v", what, task.PI.First, task.Err, want)
				}
			}
			if x.sig.Wire {
				x.store(blocks)
				got, task := x.read(fewBlocks, scsi.ProtectUnchecked, check)
				if task.Err != nil || task.PI.First != want {
					t.Errorf("read of %s: %+v, %v; want %+v", what, task.PI.First, task.Err, want)
				}
				if x.sig.Memory != pi.DataOnly {
					x.expect("read", got, blocks)
				}
			}
		}
	}
}

func testTargetChecks(t *testing.T, x *exchange) {
	// Only a 32-byte CDB says which application tag to expect, and only it gives type 2 a reference tag.
	known := pi.FieldGuard
	if x.PIType == 1 {
		known |= pi.FieldRefTag
	} else if x.PIType == 2 && x.sig.Wire {
		known = allFields
	}
	for _, field := range fields {
		for protect, checks := range targetChecks {
			if !x.sig.Wire && protect != scsi.ProtectAll {
				continue // it is sent as 0, which checks all
			}
			blocks := x.blocks(fewBlocks)
			spoil(blocks, field)
			caught := checks&known&field != 0
			expect := func(op string, err error) {
				sense, _ := errors.AsType[scsi.Sense](err)
				if caught && (sense.Code.PIField() != field || sense.Info != firstLBA+victim) || !caught && err != nil {
					t.Errorf("%s of a bad %v with PROTECT %d: error %v; should it fail: %v", op, field, protect, err, caught)
				}
			}

			if x.sig.Wire && x.sig.Memory != pi.DataOnly {
				want := x.stored(fewBlocks)
				expect("write", x.write(blocks, protect, 0).Err)
				if !caught {
					want = blocks
				}
				x.expect("stored", x.stored(fewBlocks), want)
			}
			x.store(blocks)
			_, task := x.read(fewBlocks, protect, 0)
			expect("read", task.Err)
		}
	}
}

func testMask(t *testing.T, x *exchange) {
	blocks := x.blocks(fewBlocks)
	tuple := blocks[victim].Tuple()
	tuple.AppTag ^= ^uint16(appMask)
	tuple.Encode(blocks[victim][x.BlockSize:])
	x.must(x.write(blocks, scsi.ProtectAll, allFields))
	x.store(blocks)
	got, task := x.read(fewBlocks, scsi.ProtectAll, allFields)
	x.must(task)
	if x.sig.Wire && x.sig.Memory != pi.DataOnly && !bytes.Equal(got[victim], blocks[victim]) {
		t.Errorf("the tuple came back as %+v, want %+v", got[victim].Tuple(), tuple)
	}
}

// spoil flips a bit in one field of the victim's tuple, and returns what a check must say.
func spoil(blocks []harness.Block, field pi.Field) pi.Mismatch {
	b := blocks[victim]
	good, bad := b.Tuple(), b.Tuple()
	m := pi.Mismatch{Block: victim, Field: field}
	switch field {
	case pi.FieldGuard:
		bad.Guard ^= 0x0100
		m.Expected, m.Actual = uint32(good.Guard), uint32(bad.Guard)
	case pi.FieldAppTag:
		bad.AppTag ^= 0x0100
		m.Expected, m.Actual = uint32(good.AppTag), uint32(bad.AppTag)
	case pi.FieldRefTag:
		bad.RefTag ^= 0x0100
		m.Expected, m.Actual = good.RefTag, bad.RefTag
	}
	bad.Encode(b[len(b.Data()):])
	return m
}
