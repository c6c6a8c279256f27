package device

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// wantDecoded has a program of sg3-utils decode a reply.
func (r *rig) wantDecoded(c scsi.CDB, tool, flags string, patterns ...string) {
	r.t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		r.t.Skipf("%s is missing: install sg3-utils", tool)
	}
	file := filepath.Join(r.t.TempDir(), "reply")
	check(r.t, os.WriteFile(file, r.in(c, 255), 0o600))
	out, err := exec.CommandContext(r.t.Context(), tool, flags, "--inhex="+file).CombinedOutput()
	for _, p := range patterns {
		if err != nil || !regexp.MustCompile(p).Match(out) {
			r.t.Errorf("%s: %v; no %q in:\n%s", tool, err, p, out)
		}
	}
}

func (r *rig) wantPage(page scsi.Page, patterns ...string) {
	r.t.Helper()
	r.wantDecoded(scsi.InquiryVPD(page, 255), "sg_vpd", "--raw", patterns...)
}

func (r *rig) wantBytes(c scsi.CDB, want string) {
	r.t.Helper()
	if got := r.in(c, 255); !bytes.Equal(got, unhex(want)) {
		r.t.Errorf("% x: got\n% x, want\n% x", c.Bytes(), got, unhex(want))
	}
	r.wantGood()
}

func TestSg3UtilsReadsTheInquiryData(t *testing.T) {
	r := newRig(t, pi.Type1, 4096)
	id := r.unit.ID().String()
	r.wantDecoded(scsi.Inquiry(255), "sg_inq", "-rd", "PQual=0 ", "SPC-4", "Protect=1", "CmdQue=1", "HiSUP=1",
		"type: disk", "identification: ISERCTL", "identification: FILE DISK", "level: 0001", "SAM-5", "SBC-3")
	r.wantPage(scsi.PageSupported, `(?s)\[sv\].*\[sn\].*\[di\].*\[ei\].*\[bl\].*\[lbpv\]`)
	r.wantPage(scsi.PageSerial, "number: "+id+"\n")
	r.wantPage(scsi.PageDeviceID, "Addressed logical unit", "NAA", "0x3"+id[1:16]+"\n", "vendor specific: "+id)
	r.wantPage(scsi.PageBlockLimits, "Maximum transfer length: 256 ", "unmap LBA count: 131072\n",
		"descriptor count: 256\n", "unmap granularity: 1 ", "write same length: 0x8000 ", `\(WSNZ\): 1`)
	r.wantPage(scsi.PageProvisioning, `\(LBPU\): 1`, `\(LBPWS\): 1`, `\(LBPWS10\): 1`, `\(LBPRZ\): 1`, "type: 2")
	newRig(t, pi.None, 512).wantDecoded(scsi.Inquiry(255), "sg_inq", "-r", "Protect=0")
}

func TestSg3UtilsReadsTheChecksOfEachType(t *testing.T) {
	for piType, want := range map[pi.Type]string{
		pi.None:  "GRD_CHK=0 APP_CHK=0 REF_CHK=0",
		pi.Type1: "SPT=0 GRD_CHK=1 APP_CHK=0 REF_CHK=1",
		pi.Type2: "SPT=2 GRD_CHK=1 APP_CHK=1 REF_CHK=1",
		pi.Type3: "SPT=4 GRD_CHK=1 APP_CHK=0 REF_CHK=0",
	} {
		newRig(t, piType, 512).wantPage(scsi.PageExtended, want, "SIMPSUP=1", " V_SUP=1")
	}
}

func TestReadCapacityGivesTheLastLBAAndThePIType(t *testing.T) {
	for piType, flags := range []string{"00", "01", "03", "05"} {
		r := newRig(t, pi.Type(piType), 4096)
		r.wantBytes(scsi.ReadCapacity10(), "00000fff 00001000")
		r.wantBytes(scsi.ReadCapacity16(), "0000000000000fff 00001000"+flags+"00c000 00000000000000000000000000000000")
		if r.server.HasPI() != (piType != 0) {
			t.Errorf("type %d: HasPI is wrong", piType)
		}
	}
}

func TestShortFieldsSaturateOnALargeUnit(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.None, 512, 1<<32+8))
	r.wantBytes(scsi.ReadCapacity10(), "ffffffff 00000200")
	r.wantBytes(cdb("9e 10 0000000000000000 00000008 0000"), "0000000100000007")
	r.wantBytes(cdb("1a 00 08 00 0c 00"), "1f 00 10 08 ffffffff 00000200")
	r.wantBytes(cdb("5a 10 08 00 000000 0018 00"), "002a 00 10 01 00 0010 0000000100000008 00000000 00000200")
}

func TestModeSenseShowsAWriteCacheAndFUA(t *testing.T) {
	const caching, control = "08 12 04 0000000000000000000000000000000000", "0a 0a 00 10 00 c0 0000 ffff 0000"
	r := newRig(t, pi.Type1, 512)
	r.wantBytes(scsi.ModeSense6(scsi.ModeCaching, 255), "1f 00 10 08 00001000 00000200"+caching)
	r.wantBytes(cdb("1a 08 3f ff ff 00"), "23 00 10 00"+caching+control)
	r.wantBytes(cdb("5a 18 8a 00 000000 00ff 00"), "0012 00 10 00 00 0000"+control)
	r.wantBytes(cdb("1a 08 4a 00 ff 00"), "0f 00 10 00 0a 0a 00000000000000000000") // nothing is changeable
}

func TestReplyIsCutToTheAllocationAndExpectedLengths(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for _, tc := range []struct{ allocation, expected, got, residual int }{
		{255, 255, 96, 159}, {36, 255, 36, 219}, {36, 8, 8, -28}, {36, 0, 0, -36}, {0, 36, 0, 36},
	} {
		if got := r.in(scsi.Inquiry(uint16(tc.allocation)), tc.expected); len(got) != tc.got {
			t.Errorf("%+v: %d bytes", tc, len(got))
		}
		r.wantGood()
		r.wantResidual(tc.residual)
	}
}

func TestUnsupportedRequestsAreIllegal(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	for c, want := range map[string]scsi.Code{
		"04":                   scsi.CodeInvalidOpcode, // FORMAT UNIT
		"ff":                   scsi.CodeInvalidOpcode,
		"9e 13":                scsi.CodeInvalidOpcode,     // GET LBA STATUS
		"00 00 00 00 00 04":    scsi.CodeInvalidFieldInCDB, // NACA
		"12 00 80 00ff":        scsi.CodeInvalidFieldInCDB, // a page without EVPD
		"12 02 00 00ff":        scsi.CodeInvalidFieldInCDB,
		"12 01 c0 00ff":        scsi.CodeInvalidFieldInCDB,
		"1a 00 1c 00 ff":       scsi.CodeInvalidFieldInCDB,
		"1a 00 0a 01 ff":       scsi.CodeInvalidFieldInCDB,
		"1a 00 c8 00 ff":       scsi.CodeSavingNotSupported,
		"1b 00 00 00 02":       scsi.CodeInvalidFieldInCDB, // eject
		"a0 00 7f 000000 00ff": scsi.CodeInvalidFieldInCDB,
	} {
		r.in(cdb(c), 255)
		r.wantRefused(want)
	}
}

func TestEachUnitIsListedAndAnswersAtItsAddress(t *testing.T) {
	var units []*store.LUN
	for i := range int64(258) {
		units = append(units, openUnit(t, memoryDir(t), pi.None, 512, i+1))
	}
	r := serve(t, units...)
	list := r.in(scsi.ReportLUNs(4096), 4096)
	if !bytes.Equal(list[:8], unhex("00000810 00000000")) ||
		!bytes.Equal(list[8+255*8:], unhex("00ff000000000000 4100000000000000 4101000000000000")) {
		t.Errorf("list % x", list)
	}
	r.wantBytes(cdb("a0 00 01 000000 000000ff"), "00000000 00000000") // no well-known LUNs
	r.lun = 0x4101 << 48
	r.wantAttention(scsi.CodeReset)
	r.wantBytes(scsi.ReadCapacity10(), "00000101 00000200")
}

func TestMissingLUNAnswersAsSPCSays(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	for _, r.lun = range []scsi.LUN{1 << 48, 1, 0xc101 << 48} {
		r.wantBytes(scsi.Inquiry(1), "7f")
		r.wantBytes(scsi.ReportLUNs(255), "00000008 00000000 0000000000000000")
		r.wantBytes(cdb("03 00 00 00 ff"), "70 00 05 00000000 0a 00000000 2500 00000000")
		for _, c := range []scsi.CDB{scsi.TestUnitReady(), read(0, 1), scsi.InquiryVPD(scsi.PageSerial, 255), cdb("ff")} {
			r.in(c, 512)
			r.wantRefused(scsi.CodeLUNNotSupported)
		}
		if r.HasLUN(r.lun) || r.ResetLUN(r.lun) {
			t.Errorf("LUN %v exists", r.lun)
		}
	}
}

func FuzzCommand(f *testing.F) {
	units := []*store.LUN{openUnit(f, memoryDir(f), pi.Type2, 512, 64), openUnit(f, memoryDir(f), pi.None, 4096, 8)}
	s := serve(f, units...).server
	for _, c := range []scsi.CDB{
		{}, read(1, 2), write(1, 2), scsi.RW{Protect: 1, Blocks: 1}.CDB32(), scsi.InquiryVPD(scsi.PageDeviceID, 99),
		scsi.ModeSense10(scsi.ModeAll, 99), scsi.ReportLUNs(99), scsi.ReadCapacity16(), scsi.SynchronizeCache(),
		scsi.Unmap(40), scsi.WriteSame{Blocks: 2}.CDB16(), scsi.ReserveOut{}.CDB(), scsi.ReadKeys(99), cdb("a3 0c 00 000000 00ff"),
	} {
		f.Add(c.Bytes(), uint8(0), uint16(520), false)
		f.Add(c.Bytes(), uint8(1), uint16(4096), true)
	}
	f.Fuzz(func(t *testing.T, b []byte, lun uint8, expected uint16, out bool) {
		r := connect(t, s, "fuzz")
		r.lun = scsi.LUN(lun%3) << 48
		r.in(scsi.TestUnitReady(), 0)
		if out {
			r.out(scsi.NewCDB(b, nil), random(int(expected)))
		} else {
			r.in(scsi.NewCDB(b, nil), int(expected))
		}
		n, overflow := r.c.Residual()
		_, err := scsi.ParseSense(r.c.Sense())
		if r.c.Err() != nil || (err == nil) != (r.c.Status == scsi.StatusCheckCondition) || !overflow && n > uint32(expected) {
			t.Errorf("%v, sense % x, residual %d, %v", r.c.Status, r.c.Sense(), n, r.c.Err())
		}
	})
}
