package vhostscsi_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func parsed[T any](t *testing.T, g *guest, cdb scsi.CDB, parse func([]byte) (T, error)) T {
	t.Helper()
	value, err := parse(ask(t, g, cdb))
	must(t, err)
	return value
}

func reserve(out scsi.ReserveOut) command { return command{CDB: out.CDB(), Out: out.Append(nil)} }

var register = reserve(scsi.ReserveOut{Action: scsi.ActionRegister, ActionKey: 0xa1})

func TestTheGuestSeesTheRealLUN(t *testing.T) {
	r, g := usual(t)
	inquiry := parsed(t, g, scsi.Inquiry(96), scsi.ParseInquiry)
	serial := parsed(t, g, scsi.InquiryVPD(scsi.PageSerial, 255), scsi.ParseSerial)
	capacity := parsed(t, g, scsi.ReadCapacity16(), scsi.ParseCapacity16)
	if info := r.Info(); inquiry.Product != info.Product || serial != info.Serial || capacity.Blocks != diskSize/512 || !capacity.Unmaps {
		t.Errorf("%+v, serial %q, %+v", inquiry, serial, capacity)
	}
	for what, c := range map[string]struct {
		cdb  scsi.CDB
		want []byte
	}{
		"READ CAPACITY(10)": {scsi.ReadCapacity10(), []byte{0, 0, 0x1f, 0xff, 0, 0, 2, 0}},
		"REPORT LUNS":       {scsi.ReportLUNs(512), []byte{3: 8, 15: 0}},
		"the list of pages": {scsi.InquiryVPD(0, 255), []byte{0, 0, 0, 7, 0x00, 0x80, 0x83, 0x86, 0xb0, 0xb1, 0xb2}},
		"its header":        {scsi.InquiryVPD(0, 4), []byte{0, 0, 0, 7}},
		"REQUEST SENSE":     {cdb(0x03, 0, 0, 0, 252), []byte{0: 0x70, 7: 10, 17: 0}},
		"the control page":  {cdb(0x1a, 0x08, 0x0a, 0, 10), []byte{15, 0, 0x10, 0, 0x0a, 10, 0, 0x10, 0, 0xc0}},
	} {
		if got := ask(t, g, c.cdb); !bytes.Equal(got, c.want) {
			t.Errorf("%s: % x", what, got)
		}
	}
	if thin := parsed(t, g, scsi.InquiryVPD(scsi.PageProvisioning, 8), scsi.ParseProvisioning); thin != r.Info().Provisioning {
		t.Errorf("%+v", thin)
	}
	expect(t, g, "too little room", command{CDB: scsi.Inquiry(36), In: 35}, overrun)
}

func TestTheLimitsThatAreReportedAreAccepted(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{Size: 1 << 31}})
	g := r.boot(vhostclient.Config{Memory: 40 << 20}, withPI)
	limits := parsed(t, g, scsi.InquiryVPD(scsi.PageBlockLimits, 64), scsi.ParseBlockLimits)
	r.onSubmit.Store(new(func(_ int, req *block.Request) { fail(req, nil) }))
	for extra, want := range [][3]error{{}, {invalidField, invalidParameter, invalidField}} {
		n := limits.MaxTransfer + uint32(extra)
		expect(t, g, "read", command{CDB: scsi.RW{Protect: 3, Blocks: n}.CDB16(), In: int(n) * 512, Piece: 1 << 20}, want[0])
		expect(t, g, "unmap", command{CDB: scsi.Unmap(24), Out: scsi.AppendUnmap(nil, scsi.Range{Blocks: limits.MaxUnmap + uint32(extra)})}, want[1])
		expect(t, g, "zero", command{CDB: scsi.WriteSame{Blocks: uint32(limits.MaxWriteSame) + uint32(extra)}.CDB16(), Out: make([]byte, 512)}, want[2])
	}
	if limits.MaxUnmapRanges != 1 || limits.UnmapGranularity != 8 {
		t.Errorf("%+v", limits)
	}
}

func TestTheGuestIsToldOnlyOfProtectionThatItCanUse(t *testing.T) {
	for name, c := range map[string]struct {
		setup
		features uint64
		want     pi.Type
		warnings int
	}{
		"t10_pi=on":  {setup{}, withPI, pi.Type1, 0},
		"t10_pi=off": {setup{}, 0, pi.None, 1},
		"--pi off":   {setup{login: connect.Options{PI: connect.PIOff}}, withPI, pi.None, 0},
		"no PI":      {setup{target: clienttest.Options{NoPI: true}}, withPI, pi.None, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, c.setup)
			g := r.boot(vhostclient.Config{}, c.features)
			protect, capacity := parsed(t, g, scsi.Inquiry(36), scsi.ParseInquiry).Protect, parsed(t, g, scsi.ReadCapacity16(), scsi.ParseCapacity16)
			pages := parsed(t, g, scsi.InquiryVPD(0, 255), scsi.ParseSupportedPages)
			if told := c.want != pi.None; capacity.PIType != c.want || protect != told || slices.Contains(pages, scsi.PageExtended) != told {
				t.Errorf("type %d, PROTECT %v, pages %x", capacity.PIType, protect, pages)
			}
			expect(t, g, "a plain write", writeOne, nil)
			if c.want == pi.None {
				expect(t, g, "a protected read", command{CDB: scsi.RW{Protect: 1, Blocks: 1}.CDB16(), In: 512}, invalidField)
			}
			must(t, g.Stop())
			must(t, g.Start(c.features, 0))
			if must(t, g.Stop()); len(r.log()) != c.warnings {
				t.Errorf("the log has %q", r.log())
			}
		})
	}
}

func TestCheckTuplesFollowsTheDriverAndNotTheFirmware(t *testing.T) {
	r, g := usual(t)
	boot := func(features uint64, firstQueue int) error {
		must(t, g.Reset())
		must(t, r.device.CheckTuples())
		must(t, g.Start(features, firstQueue))
		expect(t, g, "write", writeOne, nil)
		if firstQueue == 0 {
			manage(t, g, abortTask, 0)
		}
		return r.device.CheckTuples()
	}
	if err := boot(0, vhostclient.FirstRequestQueue); err != nil || len(r.log()) > 0 {
		t.Errorf("under the firmware: %v, and the log has %q", err, r.log())
	}
	if err := boot(0, 0); err == nil || !strings.Contains(err.Error(), "t10_pi=on") {
		t.Errorf("without T10_PI: %v", err)
	}
	r.expectStored(0, writeOne.Out, make([]byte, 8)) // ours
	must(t, boot(withPI, 0))
}

func TestReadOnlyHolds(t *testing.T) {
	r := start(t, setup{login: connect.Options{ReadOnly: true}})
	g := r.boot(vhostclient.Config{}, withPI)
	mode6, mode10 := parsed(t, g, scsi.ModeSense6(scsi.ModeAll, 4), scsi.ParseMode6), parsed(t, g, scsi.ModeSense10(scsi.ModeAll, 8), scsi.ParseMode10)
	thin := parsed(t, g, scsi.InquiryVPD(scsi.PageProvisioning, 8), scsi.ParseProvisioning)
	if !mode6.WriteProtected || !mode10.WriteProtected || thin.Unmap || parsed(t, g, scsi.ReadCapacity16(), scsi.ParseCapacity16).Unmaps {
		t.Errorf("%+v, %+v, %+v", mode6, mode10, thin)
	}
	for _, c := range []command{
		writeOne, register,
		{CDB: scsi.Unmap(24), Out: scsi.AppendUnmap(nil, scsi.Range{Blocks: 8})},
		{CDB: scsi.WriteSame{Blocks: 1}.CDB16(), Out: writeOne.Out},
	} {
		expect(t, g, "a change", c, writeProtected)
	}
	must(t, g.Read(0, 512, make([]byte, 512), make([]byte, 8)))
}

func TestALUNThatHidesItsCacheStillGetsFlushes(t *testing.T) {
	r, g := usual(t)
	for what, answer := range map[string][]byte{
		"no MODE SENSE":   nil,
		"no caching page": {15, 0, 0, 0, 0x0a, 10, 15: 0},
		"WCE off":         {23, 0, 0, 0, 0x08, 18, 23: 0},
		"a cut page":      {200, 0, 0, 0, 0x08, 18, 0},
	} {
		r.answer(func(task *iscsi.Task) error {
			if task.Moved = copy(task.Data, answer); answer == nil {
				return invalidOpcode
			}
			return nil
		})
		if mode := parsed(t, g, scsi.ModeSense6(scsi.ModeAll, 255), scsi.ParseMode6); !mode.WriteCache || !mode.FUA {
			t.Errorf("%s: %+v", what, mode)
		}
	}
	for _, refusal := range []error{iscsi.StatusError(0x18), block.ErrTransport} {
		r.answer(func(*iscsi.Task) error { return refusal })
		if mode := parsed(t, g, scsi.ModeSense6(scsi.ModeCaching, 255), scsi.ParseMode6); !mode.WriteCache {
			t.Errorf("after %v: %+v", refusal, mode)
		}
	}
}

func TestALUNThatHasNoCacheYetGetsFlushes(t *testing.T) {
	r := start(t, setup{})
	r.amendInfo.Store(new(func(i *lun.Info) { i.WriteCache = false }))
	r.answer(func(task *iscsi.Task) error {
		task.Moved = copy(task.Data, []byte{23, 0, 0, 0, 0x08, 18, 23: 0})
		return nil
	})
	if mode := parsed(t, r.boot(vhostclient.Config{}, withPI), scsi.ModeSense6(scsi.ModeAll, 255), scsi.ParseMode6); !mode.WriteCache {
		t.Errorf("%+v", mode)
	}
}

func TestAVolumeWithPITurnedOffIsAnother(t *testing.T) {
	r := start(t, setup{})
	with := r.device.Vhost("").Volume
	if r.amendInfo.Store(new(func(i *lun.Info) { i.PIType = pi.None })); r.device.Vhost("").Volume == with {
		t.Error("a guest would come back to a disk that refuses its tuples")
	}
}

func TestOnlyAnIdentityOfItsOwnNamesAVolumeUnderAnyURL(t *testing.T) {
	r := start(t, setup{})
	for identity, isOwn := range map[string]bool{r.Info().Identity: true, "": false, "t10.LIO-ORG": false} {
		r.amendInfo.Store(new(func(i *lun.Info) { i.Identity = identity }))
		if same := r.device.Vhost("a").Volume == r.device.Vhost("b").Volume; same != isOwn {
			t.Errorf("%q under two URLs is one volume: %v", identity, same)
		}
	}
}

func TestAGuestMayComeBackThroughAControllerWithAnotherSerialNumber(t *testing.T) {
	r := start(t, setup{})
	for identity, want := range map[string]bool{"naa.6001405000000001": true, "t10.ARRAY 1": false} {
		at := func(serial string) (volume, former string) {
			r.amendInfo.Store(new(func(i *lun.Info) { i.Identity, i.Serial = identity, serial }))
			return r.device.Vhost("").Volume, r.device.Vhost("").FormerVolume
		}
		a, former := at("A")
		if b, _ := at("B"); (a == b) != want || !strings.HasPrefix(former, `"" "`+identity+`" "A" `) {
			t.Errorf("%s is %s and %s, and was %s", identity, a, b, former)
		}
	}
}

func TestOnlyTheAllowListReachesTheLUN(t *testing.T) {
	r, g := usual(t)
	known := []byte{0x00, 0x03, 0x08, 0x0a, 0x12, 0x1a, 0x25, 0x28, 0x2a, 0x35, 0x41, 0x42, 0x5a, 0x5e, 0x5f, 0x88, 0x8a, 0x91, 0x93, 0xa0, 0xa8, 0xaa}
	r.answer(func(*iscsi.Task) error { return errors.New("it has reached the LUN") })
	for op := range 256 {
		if !slices.Contains(known, byte(op)) {
			expect(t, g, "an unknown command", command{CDB: cdb(byte(op))}, invalidOpcode)
		}
	}
	expect(t, g, "the ATA page", command{CDB: scsi.InquiryVPD(0x89, 255), In: 255}, invalidField)
	expect(t, g, "REGISTER AND MOVE", reserve(scsi.ReserveOut{Action: 7}), invalidField)
	expect(t, g, "SPEC_I_PT", command{CDB: register.CDB, Out: []byte{20: 0x08, 23: 0}}, invalidParameter)
}

func TestWhatIsRefusedIsNotAdvertised(t *testing.T) {
	r, g := usual(t)
	r.answer(func(task *iscsi.Task) error {
		task.Moved = copy(task.Data, bytes.Repeat([]byte{0xff}, 8))
		return nil
	})
	inquiry, capabilities := ask(t, g, scsi.Inquiry(8)), ask(t, g, cdb(0x5e, 2, 0, 0, 0, 0, 0, 0, 8))
	if !bytes.Equal(inquiry[3:7], []byte{0xdf, 0xff, 0x01, 0xbf}) || capabilities[2] != 0x77 {
		t.Errorf("INQUIRY has % x, and REPORT CAPABILITIES % x", inquiry, capabilities)
	}
}

func TestRequestSenseLeavesUnitAttentionsToTheDisk(t *testing.T) {
	r, g := usual(t)
	r.answer(func(task *iscsi.Task) error {
		if task.CDB != scsi.TestUnitReady() {
			return nil
		}
		return sense(0x2, 0x0403)
	})
	if got := parsed(t, g, cdb(0x03, 0x01, 0, 0, 252), scsi.ParseSense); got != sense(0x2, 0x0403) { //nolint:errorlint // it is data
		t.Error(got)
	}
}

func TestASlowLUNHoldsUpNoQueue(t *testing.T) {
	r, g := usual(t)
	answer := make(chan struct{})
	r.answer(func(*iscsi.Task) error {
		<-answer
		return nil
	})
	var slow []*vhostclient.Request
	for range 32 {
		slow = append(slow, g.Prepare(command{CDB: scsi.TestUnitReady()}).Start())
	}
	expect(t, g, "one too many", command{CDB: scsi.TestUnitReady()}, vhostclient.StatusError(scsi.StatusBusy))
	expect(t, g, "a write", writeOne, nil)
	close(answer)
	for _, p := range slow {
		must(t, p.Wait())
	}
}

func TestAGuestsReservationKeepsOthersOut(t *testing.T) {
	r, g := usual(t)
	other := r.open(setup{}, "iqn.2026-01.test:other")
	hold := scsi.ReserveOut{Action: scsi.ActionReserve, Type: scsi.ExclusiveAccess, Key: 0xa1}
	expect(t, g, "reserve without a key", reserve(hold), conflict)
	expect(t, g, "register", register, nil)
	expect(t, g, "reserve", reserve(hold), nil)
	manage(t, g, lunReset, 0)
	expect(t, g, "after the reset", writeOne, sense(0x6, 0x2903))
	expect(t, g, "write", writeOne, nil)
	err := block.Do(other, block.Request{Size: 512, Buf: make([]byte, 512)})
	if held := parsed(t, g, scsi.ReadReservation(), scsi.ParseReservation); held.Key != 0xa1 || !errors.Is(err, block.ErrReservation) {
		t.Errorf("%+v, and the other's read: %v", held, err)
	}
}

func TestAGuestsKeyReachesEverySession(t *testing.T) {
	r := start(t, setup{login: connect.Options{Queues: 2}})
	g := r.boot(vhostclient.Config{}, withPI)
	expect(t, g, "register", register, nil)
	if keys := parsed(t, g, scsi.ReadKeys(64), scsi.ParseKeys).Keys; len(keys) != 2 || keys[0] != 0xa1 || keys[1] != 0xa1 {
		t.Errorf("the keys are %x", keys)
	}
}
