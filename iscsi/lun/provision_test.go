package lun_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestDiscardStaysWithinTheTargetsLimits(t *testing.T) {
	if open(t, newDevice()).Geometry().Trim {
		t.Error("a LUN without UNMAP offers discard")
	}
	dev := newDevice()
	dev.thin = true
	d := open(t, dev)
	var ranges [][2]uint64
	dev.set(func() {
		dev.intercept = func(r *request) (answer, bool) {
			if r.CDB[0] == 0x42 {
				list := r.Fetch()
				ranges = append(ranges, [2]uint64{be.Uint64(list[8:]), uint64(be.Uint32(list[16:]))})
			}
			return answer{}, false
		}
	})
	must(t, <-d.start(block.Request{Op: block.OpTrim, FUA: true, Off: 64 * 512, Size: 2000 * 512}))
	if want := [][2]uint64{{64, 960}, {1024, 960}, {1984, 80}}; !slices.Equal(ranges, want) {
		t.Errorf("discarded %v, want %v", ranges, want)
	}
	if ops := opcodes(dev.commands()); ops[len(ops)-1] != 0x35 {
		t.Errorf("FUA was not honoured: % x", ops)
	}
	dev.script(0x42, badField)
	must(t, <-d.start(block.Request{Op: block.OpTrim, Size: 512}))
}

func TestWriteSameFreesBlocksWhereHolesAreAllowed(t *testing.T) {
	for _, tc := range []struct {
		typ          pi.Type
		thin, noHole bool
		flags        byte
	}{{pi.None, true, false, 0x08}, {pi.None, true, true, 0}, {pi.None, false, false, 0}, {pi.Type1, true, false, 0x08}, {pi.Type3, true, true, 0}} {
		dev := newDevice()
		dev.piType, dev.thin = tc.typ, tc.thin
		must(t, <-open(t, dev).start(block.Request{Op: block.OpWriteZeroes, NoHole: tc.noHole, Size: 65536 * 512}))
		if cdbs := dev.commands(); len(cdbs) != 2 || cdbs[0][0] != 0x93 || cdbs[0][1] != tc.flags || be.Uint32(cdbs[0][10:]) != 31*2048 {
			t.Errorf("%+v: sent % x", tc, cdbs)
		}
	}
}

// LIO makes a discard of the UNMAP bit, and the disk below it may ignore a part of a unit.
func TestLIOGetsTheUnmapBitOnlyForWholeUnits(t *testing.T) {
	type same struct {
		lba, blocks int64
		unmap       bool
	}
	for name, tc := range map[string]struct {
		vendor      string
		alignment   uint32
		lba, blocks int64
		want        []same
	}{
		"both ends":      {"LIO-ORG", 0, 60, 140, []same{{60, 4, false}, {64, 128, true}, {192, 8, false}}},
		"no whole unit":  {"LIO-ORG", 0, 1, 126, []same{{1, 126, false}}},
		"shifted units":  {"LIO-ORG", 7, 0, 128, []same{{0, 7, false}, {7, 64, true}, {71, 57, false}}},
		"two commands":   {"LIO-ORG", 0, 0, 65536, []same{{0, 65472, true}, {65472, 64, true}}},
		"another target": {"VENDOR", 0, 60, 140, []same{{60, 140, true}}},
	} {
		dev := thinDevice()
		dev.vendor, dev.unmapAlignment = tc.vendor, tc.alignment
		d := open(t, dev)
		for _, fast := range []bool{false, true} {
			want, wantErr := tc.want, error(nil)
			if fast && !slices.ContainsFunc(want, func(s same) bool { return s.unmap }) {
				want, wantErr = nil, block.ErrSlowZero
			}
			err := <-d.start(block.Request{Op: block.OpWriteZeroes, FastZero: fast, Off: tc.lba * 512, Size: tc.blocks * 512})
			var got []same
			for _, cdb := range dev.commands() {
				got = append(got, same{int64(be.Uint64(cdb[2:])), int64(be.Uint32(cdb[10:])), cdb[1] == 0x08})
			}
			if !slices.Equal(got, want) || !errors.Is(err, wantErr) {
				t.Errorf("%s, fast %v: sent %v, and ended with %v", name, fast, got, err)
			}
		}
	}
}

// LIO's file store with PI answers WRITE SAME with this sense.
func TestZeroingFallsBackToPlainWritesWithValidTuples(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	const size = 2500 * 512
	must(t, d.write(0, ramp(size+1024)))
	dev.script(0x93, answer{Sense: scsi.Sense{Key: 2, Code: 0x0800}})
	must(t, <-d.start(block.Request{Op: block.OpWriteZeroes, Off: 512, Size: size}))
	got, err := d.read(0, size+1024)
	if want := slices.Concat(ramp(512), make([]byte, size), ramp(512)); err != nil || !bytes.Equal(got, want) || d.Stats().PIBlocksVerified != 2502 {
		t.Errorf("read error %v, stats %+v", err, d.Stats())
	}
	dev.commands()
	must(t, <-d.start(block.Request{Op: block.OpWriteZeroes, Size: 512}))
	if ops := opcodes(dev.commands()); !bytes.Equal(ops, []byte{0x8a}) {
		t.Errorf("the next request sent % x", ops)
	}
}

func TestZeroingAFullLUNFails(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	dev.script(0x93, answer{Sense: scsi.Sense{Key: 7, Code: 0x2707}})
	if err := <-d.start(block.Request{Op: block.OpWriteZeroes, Size: 512}); !errors.Is(err, block.ErrNoSpace) {
		t.Errorf("error = %v", err)
	}
}

func TestCapacityAttentionGrowsTheDisk(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	dev.set(func() { dev.blocks *= 2 })
	dev.script(0x35, answer{Sense: scsi.Sense{Key: 6, Code: 0x2a09}})
	must(t, d.flush())
	if e := <-d.events; e.Kind != lun.EventResized || d.Geometry().Size != 1<<30 {
		t.Errorf("event %v, size %d", e, d.Geometry().Size)
	}
	must(t, d.write(1<<30-512, ramp(512)))
}

func TestRescanRefusesALUNThatShrank(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.set(func() { dev.blocks-- })
		if info, err := d.Rescan(t.Context()); !errors.Is(err, lun.ErrDifferentLUN) || info.Size != 512<<20 {
			t.Errorf("Rescan() = %d, %v", info.Size, err)
		}
		if d.write(0, ramp(512)) == nil {
			t.Error("it was written to")
		}
	})
}

func TestReadUncheckedReturnsABadBlockWithItsTuple(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	must(t, d.write(0, ramp(1024)))
	dev.set(func() { dev.block(1)[0] ^= 1 })
	data, tuples := make([]byte, 1024), make([]byte, 16)
	must(t, d.ReadUnchecked(t.Context(), 0, data, tuples))
	if bad := pi.Verify(d.Params(0), data, tuples).First; bad.Block != 1 || bad.Actual != 0x4f10 {
		t.Errorf("Verify() finds %+v", bad)
	}
	if d.ReadUnchecked(t.Context(), 0, data, tuples[:8]) == nil {
		t.Error("too few tuples were taken")
	}
}

func TestListLeavesOutWhatIsNoDisk(t *testing.T) {
	dev := newDevice()
	dev.luns = []uint16{0, 1, 0x412c}
	dev.script(0x12, answer{Data: append([]byte{0x0c, 0, 6, 2, 31}, make([]byte, 31)...)})
	s, err := iscsi.Login(t.Context(), &iscsitest.Portal{Serve: dev.serve}, config().Session)
	must(t, err)
	got, err := lun.List(t.Context(), s)
	if !slices.Equal(got, []scsi.LUN{1 << 48, 0x412c << 48}) || err != nil {
		t.Errorf("List() = %v, %v", got, err)
	}
	must(t, s.Logout(t.Context()))
}

func TestZeroingDoesNotRelyOnFreedBlocksUnlessTheyReadAsZeros(t *testing.T) {
	dev := newDevice()
	dev.piType, dev.thin = pi.None, true
	dev.script(0x9e, answer{Data: []byte{7: 99, 10: 2, 14: 0x80, 31: 0}}) // LBPME without LBPRZ
	must(t, <-open(t, dev).start(block.Request{Op: block.OpWriteZeroes, Size: 512}))
	if cdbs := dev.commands(); len(cdbs) != 1 || cdbs[0][1] != 0 {
		t.Errorf("sent % x", cdbs)
	}
}
