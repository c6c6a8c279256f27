package lun_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// lacking makes a device without PI that refuses these opcodes.
func lacking(refusal answer, ops ...byte) *device {
	dev := named("")
	dev.intercept = func(r *request) (answer, bool) { return refusal, slices.Contains(ops, r.CDB[0]) }
	return dev
}

func wantSent(t *testing.T, dev *device, ops ...byte) {
	t.Helper()
	if got := opcodes(dev.commands()); !bytes.Equal(got, ops) {
		t.Errorf("sent % x, want % x", got, ops)
	}
}

func TestLUNThatRefusesSixteenByteCommandsGetsTenByteOnes(t *testing.T) {
	for _, refusal := range []answer{badField, badOpcode} {
		dev := lacking(refusal, 0x88, 0x8a, 0x93)
		d := open(t, dev)
		must(t, <-d.start(block.Request{Op: block.OpWrite, FUA: true, Off: 1024, Buf: ramp(4096)}))
		if cdbs := dev.commands(); len(cdbs) != 2 || !bytes.Equal(cdbs[1][:10], []byte{0x2a, 0x08, 0, 0, 0, 2, 0, 0, 8, 0}) {
			t.Errorf("sent % x", cdbs)
		}
		if got, err := d.read(1024, 4096); err != nil || !bytes.Equal(got, ramp(4096)) {
			t.Errorf("wrong data, or error %v", err)
		}
		wantSent(t, dev, 0x28)
		dev.script(0x41, answer{}, answer{})
		must(t, <-d.start(block.Request{Op: block.OpWriteZeroes, Size: 1 << 16 * 512, NoHole: true}))
		wantSent(t, dev, 0x41, 0x41)
	}
}

func TestReadUncheckedFindsTheTenByteCommandToo(t *testing.T) {
	dev := newDevice()
	dev.refuseNext(-1, badField, 0x88)
	d := open(t, dev)
	copy(dev.block(7), ramp(520))
	got := make([]byte, 520)
	if err := d.ReadUnchecked(t.Context(), 7, got[:512], got[512:]); err != nil || !bytes.Equal(got, ramp(520)) {
		t.Errorf("wrong data, or error %v", err)
	}
}

func TestRealInvalidFieldDoesNotChangeTheCommands(t *testing.T) {
	dev := lacking(badField, 0x88, 0x28)
	d := open(t, dev)
	if _, err := d.read(0, 512); !errors.Is(err, badField.Sense) {
		t.Errorf("read error = %v", err)
	}
	wantSent(t, dev, 0x88, 0x28)

	dev.script(0x88, answer{Data: ramp(512)}, badField)
	_, err := d.read(0, 512)
	must(t, err)
	if _, err := d.read(0, 512); !errors.Is(err, badField.Sense) {
		t.Errorf("read error = %v", err)
	}
	wantSent(t, dev, 0x88, 0x88)
}

func TestTenByteLUNThatOutgrowsItsCommandsGetsNoWrongAddress(t *testing.T) {
	dev := lacking(badField, 0x88, 0x8a)
	d := open(t, dev)
	must(t, d.write(0, ramp(512)))
	dev.set(func() { dev.blocks = 1 << 33 })
	_, err := d.Rescan(t.Context())
	must(t, err)
	must(t, d.write((1<<32-1)*512, ramp(512)))
	if err := d.write(1<<32*512, make([]byte, 512)); !strings.Contains(fmt.Sprint(err), "only 10-byte commands") {
		t.Errorf("write error = %v", err)
	}
	if got, err := d.read(0, 512); err != nil || !bytes.Equal(got, ramp(512)) {
		t.Errorf("block 0 has changed, or error %v", err)
	}
}

func TestLUNThatOutgrowsReadCapacity10KeepsWorking(t *testing.T) {
	dev := newDevice()
	dev.only10 = true
	d := open(t, dev)
	dev.set(func() { dev.blocks = 1 << 32 }) // whose last LBA is the sign for "too many"
	if info, err := d.Rescan(t.Context()); err != nil || info.Size != (1<<32-1)*512 {
		t.Errorf("size %d, error %v", info.Size, err)
	}
}

func TestZeroingUnmapsWithTheOnlyWriteSameThatCan(t *testing.T) {
	dev := named("")
	dev.intercept = func(r *request) (answer, bool) {
		if r.CDB[0] == 0x12 && r.CDB[2] == 0xb2 {
			return page(0xb2, 0, 0x24, 2, 0), true // LBPWS10 and LBPRZ
		}
		return answer{}, r.CDB[0] == 0x41
	}
	must(t, <-open(t, dev).zero(0, 64))
	cdb := scsi.NewCDB(dev.commands()[0], nil)
	if same, _ := cdb.WriteSame(); cdb.Opcode() != scsi.OpWriteSame10 || !same.Unmap {
		t.Errorf("sent % x", cdb.Bytes())
	}
}
