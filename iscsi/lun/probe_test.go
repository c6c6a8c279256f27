package lun_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func openErr(t *testing.T, dev *device, n int, mode lun.PIMode) error {
	t.Helper()
	cfg := config(&iscsitest.Portal{Serve: dev.serve})
	cfg.LUN, cfg.PI = n, mode
	_, err := tryOpen(t, cfg)
	return err
}

func TestInfoHoldsWhatTheLUNReports(t *testing.T) {
	got := open(t, newDevice()).Info()
	if got.Vendor != "VENDOR" || got.Identity != "naa.5000000000000001" || got.Serial != "S1" || got.Size != 512<<20 ||
		got.BlockSize != 512 || got.PIType != pi.Type1 || !got.WriteCache || got.ReadOnly || got.MaxTransfer != 512<<10 {
		t.Errorf("Info() = %+v", got)
	}
	if strings.Contains(got.Product, "\x1b") {
		t.Errorf("the product %q holds a control character", got.Product)
	}
}

func TestLUNIsAddressedAsTheTargetListsIt(t *testing.T) {
	many := make([]uint16, 2000) // more than the first REPORT LUNS has room for
	for i := range many {
		many[i] = 0x4000 + uint16(i)
	}
	for name, tc := range map[string]struct {
		listed []uint16
		typed  int
		want   uint16
	}{
		"no LUN 0":         {[]uint16{3}, 3, 3},
		"small but flat":   {[]uint16{0x4001}, 1, 0x4001},
		"from 256 up":      {[]uint16{0, 0x412c}, 300, 0x412c},
		"the raw value":    {[]uint16{0x4100}, 16640, 0x4100},
		"a long list":      {many, 1999, 0x47cf},
		"no list to go by": {nil, 300, 0x412c},
	} {
		dev := newDevice()
		dev.luns = tc.listed
		if err := openErr(t, dev, tc.typed, lun.PIAuto); err != nil || dev.lastAt != uint64(tc.want)<<48 {
			t.Errorf("%s: address %#x, error %v", name, dev.lastAt, err)
		}
	}
}

func TestMissingLUNIsNamedWithTheOnesThatExist(t *testing.T) {
	dev := newDevice()
	dev.luns = []uint16{1, 0x412c}
	if err := openErr(t, dev, 7, lun.PIAuto); !errors.Is(err, lun.ErrNoLUN) || !strings.Contains(err.Error(), "lists 1, 300") {
		t.Errorf("Open() error = %v", err)
	}
	for _, first := range []byte{0x7f, 0x0c} { // nothing there; a controller
		dev = newDevice()
		dev.script(0x12, answer{Data: append([]byte{first, 0, 6, 2, 31}, make([]byte, 31)...)})
		if err := openErr(t, dev, 0, lun.PIAuto); !errors.Is(err, lun.ErrNoLUN) {
			t.Errorf("device type %#x: Open() error = %v", first, err)
		}
	}
}

func TestPIPolicy(t *testing.T) {
	for _, tc := range []struct {
		has     pi.Type
		mode    lun.PIMode
		protect byte
	}{{pi.Type1, lun.PIAuto, 1}, {pi.Type3, lun.PIRequire, 1}, {pi.Type1, lun.PIOff, 0}, {pi.None, lun.PIAuto, 0}} {
		dev := newDevice()
		dev.piType = tc.has
		_, err := open(t, dev, func(c *lun.Config) { c.PI = tc.mode }).read(0, 512)
		if got := dev.commands()[0][1] >> 5; err != nil || got != tc.protect {
			t.Errorf("%+v: RDPROTECT %d, error %v", tc, got, err)
		}
	}
	dev := newDevice()
	dev.piType = pi.None
	if err := openErr(t, dev, 0, lun.PIRequire); !errors.Is(err, lun.ErrNoPI) {
		t.Errorf("Open() error = %v", err)
	}
}

func TestFormatThatWeCannotUseIsNamedAndNotDowngraded(t *testing.T) {
	for want, spoil := range map[string]func(*device){
		"blocks of 520 bytes":    func(d *device) { d.blockSize = 520 },
		"not supported":          func(d *device) { d.piType = 5 },
		"8 tuples in each block": func(d *device) { d.script(0x9e, answer{Data: []byte{7: 9, 10: 0x10, 12: 1, 13: 0x30, 31: 0}}) },
	} {
		dev := newDevice()
		spoil(dev)
		if err := openErr(t, dev, 0, lun.PIAuto); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open() error = %v, want %q", err, want)
		}
	}
}

func TestProbeWaitsForALUNThatIsBecomingReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.script(0x00, poweredOn, notYet, notYet, answer{Status: scsi.StatusBusy})
		must(t, open(t, dev).flush())
	})
}

func TestProbeDoesNotMistakeAFailureForAMissingIdentity(t *testing.T) {
	dev := newDevice()
	dev.intercept = func(r *request) (answer, bool) {
		return answer{Sense: scsi.Sense{Key: scsi.KeyHardwareError}}, r.CDB[0] == 0x12 && r.CDB[2] == 0x83
	}
	if err := openErr(t, dev, 0, lun.PIAuto); err == nil {
		t.Error("Open() went on without the identity")
	}
}

func TestTargetWithOnlyTenByteCommands(t *testing.T) {
	dev := newDevice()
	dev.only10 = true
	d := open(t, dev)
	must(t, d.write(512, ramp(512)))
	if cdb := dev.commands()[0]; cdb[0] != 0x2a || d.Info().PIType != pi.None {
		t.Errorf("the write is % x", cdb)
	}
}
