package lun_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const opServiceActionIn = 0x9e

// status lays out the data of GET LBA STATUS from an LBA, a length and a status for each descriptor.
func status(fields ...uint64) answer {
	data := be.AppendUint64(nil, uint64(4+16*len(fields)/3)<<32)
	for f := range slices.Chunk(fields, 3) {
		data = append(be.AppendUint32(be.AppendUint64(data, f[0]), uint32(f[1])), byte(f[2]), 0, 0, 0)
	}
	return answer{Data: data}
}

func thinDevice() *device {
	dev := newDevice()
	dev.thin = true
	return dev
}

// extents asks about the blocks from 100 to 200.
func (d *disk) extents(t *testing.T) []block.Extent {
	t.Helper()
	got, err := block.Extents(d, 100*512, 100*512, make([]block.Extent, 8))
	must(t, err)
	return got
}

func data(blocks int64) block.Extent { return block.Extent{Size: blocks * 512} }
func hole(blocks int64) block.Extent { return block.Extent{Size: blocks * 512, Hole: true, Zero: true} }

func TestExtentsAreTheTargetsRunsCutToTheRange(t *testing.T) {
	dev := thinDevice()
	d := open(t, dev, func(c *lun.Config) { c.ReadOnly = true })
	for name, tc := range map[string]struct {
		answer answer
		want   []block.Extent
	}{
		"at both ends":   {status(90, 20, 1, 110, 5, 0, 115, 500, 1, 615, 1, 0), []block.Extent{hole(10), data(5), hole(85)}},
		"alike":          {status(100, 1, 1, 101, 2, 1), []block.Extent{hole(1), hole(2)}},
		"other statuses": {status(100, 1, 2, 101, 1, 3, 102, 1, 4, 103, 1, 9), []block.Extent{{Size: 512, Zero: true}, data(1), data(1), data(1)}},
		"a gap":          {status(100, 10, 1, 120, 10, 1), []block.Extent{hole(10)}},
		"an empty run":   {status(100, 10, 1, 110, 0, 0, 110, 10, 1), []block.Extent{hole(10)}},
	} {
		dev.script(opServiceActionIn, tc.answer)
		if got := d.extents(t); !slices.Equal(got, tc.want) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestAMapThatCannotBeRightIsAllData(t *testing.T) {
	dev := thinDevice()
	d := open(t, dev)
	for name, a := range map[string]answer{
		"overlap":            status(100, 10, 1, 109, 10, 1),
		"overlap behind":     status(100, 200, 1, 300, 10, 0, 305, 10, 1),
		"backwards":          status(100, 10, 1, 50, 10, 1),
		"past the end":       status(100, 1<<20, 1),
		"wrapping":           status(100, 10, 1, 1<<64-1, 2, 1),
		"starting too late":  status(101, 10, 1),
		"ending too early":   status(90, 10, 1, 100, 10, 1),
		"an empty first run": status(100, 0, 1),
		"no run":             status(),
		"no data":            {},
	} {
		dev.script(opServiceActionIn, status(100, 100, 1), a) // which must not show through
		if first, got := d.extents(t), d.extents(t); !first[0].Hole || !slices.Equal(got, []block.Extent{data(100)}) {
			t.Errorf("%s: %v, then %v", name, first, got)
		}
	}
}

func TestAHoleIsZeroOnlyIfTheLUNPromisesThat(t *testing.T) {
	for name, withdraw := range map[string]func(*device){
		"READ CAPACITY": func(dev *device) {
			dev.script(opServiceActionIn, answer{Data: []byte{6: 9, 10: 2, 14: 0x80, 31: 0}})
		},
		"the provisioning page": func(dev *device) {
			dev.intercept = func(r *request) (answer, bool) {
				return page(0xb2, 0, 0xc0, 2, 0), r.CDB[0] == 0x12 && r.CDB[2] == 0xb2
			}
		},
	} {
		dev := thinDevice()
		withdraw(dev)
		d := open(t, dev)
		dev.script(opServiceActionIn, status(100, 50, 1, 150, 50, 2))
		if got := d.extents(t); !slices.Equal(got, []block.Extent{{Size: 50 * 512, Hole: true}, data(50)}) {
			t.Errorf("without the bit in %s: %v", name, got)
		}
	}
}

func TestALUNWithoutAMapIsAskedAtMostOnce(t *testing.T) {
	for asked, dev := range []*device{newDevice(), thinDevice()} {
		d := open(t, dev)
		dev.script(opServiceActionIn, badOpcode)
		for range 2 {
			if got := d.extents(t); !slices.Equal(got, []block.Extent{data(100)}) {
				t.Errorf("got %v", got)
			}
		}
		if n := len(dev.commands()); n != asked {
			t.Errorf("it was asked %d times, want %d", n, asked)
		}
	}
}

func TestAskingForExtentsCanFail(t *testing.T) {
	dev := thinDevice()
	d := open(t, dev)
	dev.script(opServiceActionIn, answer{Sense: scsi.Sense{Key: 3, Code: 0x1100}})
	if _, err := block.Extents(d, 0, 512, make([]block.Extent, 1)); !errors.Is(err, block.ErrMedium) {
		t.Errorf("after a medium error: %v", err)
	}
	if _, err := block.Extents(d, 0, 512, nil); !errors.Is(err, block.ErrInvalid) {
		t.Errorf("without room: %v", err)
	}
}

func TestFastZeroUnmapsOrRefuses(t *testing.T) {
	for name, tc := range map[string]struct {
		thin, noHole bool
		answers      []answer
		want         error
		sent         int
	}{
		"thin":    {thin: true, sent: 2},
		"thick":   {want: block.ErrSlowZero},
		"no hole": {thin: true, noHole: true, want: block.ErrSlowZero},
		"refused": {thin: true, answers: []answer{badField}, want: block.ErrSlowZero, sent: 1},
	} {
		dev := newDevice()
		dev.thin = tc.thin
		d := open(t, dev)
		dev.script(opWriteSame, tc.answers...)
		for range 2 {
			if err := <-d.start(block.Request{Op: block.OpWriteZeroes, FastZero: true, NoHole: tc.noHole, Size: 4096}); !errors.Is(err, tc.want) {
				t.Errorf("%s: %v", name, err)
			}
		}
		if cdbs := dev.commands(); len(cdbs) != tc.sent || d.Stats().Errors != 0 {
			t.Errorf("%s: sent % x, and counted %d errors", name, cdbs, d.Stats().Errors)
		}
	}
}

// LIO's file store with PI refuses only the WRITE SAME that writes.
func TestOneKindOfWriteSameOutlivesTheOther(t *testing.T) {
	dev := thinDevice()
	d := open(t, dev)
	dev.script(opWriteSame, answer{Sense: scsi.Sense{Key: 2, Code: 0x0800}})
	must(t, <-d.start(block.Request{Op: block.OpWriteZeroes, NoHole: true, Size: 512}))
	dev.commands()
	must(t, <-d.zero(0, 8))
	if cdbs := dev.commands(); len(cdbs) != 1 || cdbs[0][0] != opWriteSame || cdbs[0][1] != 0x08 {
		t.Errorf("sent % x", cdbs)
	}
}

func TestType2ZeroesWithWriteSame32OrElseWrites(t *testing.T) {
	dev := thinDevice()
	dev.piType = pi.Type2
	d := open(t, dev)
	must(t, <-d.zero(7, 8)) // the device knows no such command
	cdbs := dev.commands()
	if len(cdbs) != 2 || cdbs[0][9] != 0x0d || cdbs[0][10] != 0x28 || be.Uint32(cdbs[0][20:]) != 7 || cdbs[1][9] != 0x0b {
		t.Errorf("sent % x", cdbs)
	}
}
