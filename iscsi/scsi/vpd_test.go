package scsi

import (
	"errors"
	"slices"
	"testing"
)

func page(code Page, parts ...string) []byte {
	b := []byte{1: byte(code), 3: 0}
	for _, p := range parts {
		b = append(b, unhex(p)...)
	}
	be.PutUint16(b[2:], uint16(len(b)-vpdHeaderLen))
	return b
}

func TestInquiryAgreesWithSg3Utils(t *testing.T) {
	b := append(unhex("00 00 06 02 1f 11 00 02"), "ACME    Big Disk        1.2 "...)
	want := InquiryData{Version: 6, Protect: true, ALUA: true, Vendor: "ACME", Product: "Big Disk", Revision: "1.2"}
	if got, err := ParseInquiry(b); err != nil || got != want || !got.IsDisk() || !got.Present() {
		t.Errorf("got %+v, %v", got, err)
	}
	mustMention(t, sg(t, b, "sg_inq", "--inhex=-"),
		"PQual=0", "version=0x06", "Protect=1", "TPGS=1", "identification: Big Disk", "level: 1.2")
}

func TestInquiryTellsAnEmptyLUNFromAnotherDevice(t *testing.T) {
	for first, present := range map[byte]bool{0x7f: false, 0x20: false, 0x1f: false, 0x0c: true} {
		if d, err := ParseInquiry([]byte{first, 0, 0, 0, 0}); err != nil || d.Present() != present || d.IsDisk() {
			t.Errorf("%#x: present %v, disk %v, %v", first, d.Present(), d.IsDisk(), err)
		}
	}
}

func TestInquiryIgnoresBytesPastItsOwnLength(t *testing.T) {
	if d, err := ParseInquiry(append(unhex("00 00 05 02 00 01 00 00"), "STALE   "...)); err != nil || d != (InquiryData{Version: 5}) {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestPeerTextComesOutPrintable(t *testing.T) {
	const want = `\x1b[2J\x0a\x00\xff\x5c a`
	if got, err := ParseSerial(page(PageSerial, "2020 1b5b324a 0a 00 ff 5c 20 61 2000")); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestSupportedPagesEndAtThePageLength(t *testing.T) {
	got, err := ParseSupportedPages(append(page(PageSupported, "00 83 b0"), 0xb2))
	if err != nil || !slices.Equal(got, []Page{PageSupported, PageDeviceID, PageBlockLimits}) {
		t.Errorf("got %x, %v", got, err)
	}
}

func TestAnotherPageThanAskedForIsRefused(t *testing.T) {
	if got, err := ParseSerial(page(PageSupported, "00 80")); err == nil {
		t.Errorf("got %q", got)
	}
}

// Designators, each with its 4-byte header.
const (
	naa6      = "01030010 6001405aabbccddeeff0011223344556"
	naa6Later = "01030010 6001405fffffffffffffffffffffffff"
	naa5      = "01030008 5000c50001020304"
	naa3      = "01030008 3000000100000001"
	eui64     = "01020008 0011223344556677"
	uuid      = "010a0012 1000 00112233445566778899aabbccddeeff"
	scsiName  = "03080008 69716e2e78000000"
	t10       = "0201000c 4945542020202020 30303031"
	portNAA   = "61930010 6000000000000000000000000000000a"
	portGroup = "01150004 00000102"
	zeroNAA   = "01030010 00000000000000000000000000000000"
)

func TestIdentityIsTheBestDesignatorOfTheLUNInAnyOrder(t *testing.T) {
	for want, parts := range map[string][]string{
		"naa.6001405aabbccddeeff0011223344556":  {t10, naa3, naa6Later, portNAA, naa6, naa5},
		"naa.5000c50001020304":                  {eui64, naa5, zeroNAA},
		"eui.0011223344556677":                  {naa3, uuid, eui64},
		"uuid.00112233445566778899aabbccddeeff": {naa3, uuid},
		"naa.3000000100000001":                  {scsiName, naa3},
		"iqn.x":                                 {t10, scsiName},
		"t10.IET     0001":                      {portNAA, t10},
		"":                                      {portNAA, zeroNAA},
	} {
		for range 2 {
			if got, err := ParseDeviceID(page(PageDeviceID, parts...)); err != nil || got.Identity != want {
				t.Errorf("got %q, %v; want %q", got.Identity, err, want)
			}
			slices.Reverse(parts)
		}
	}
}

func TestDeviceIDAgreesWithSg3Utils(t *testing.T) {
	b := page(PageDeviceID, portGroup, naa5)
	if got, err := ParseDeviceID(b); err != nil || got != (DeviceID{"naa.5000c50001020304", 0x102, true}) {
		t.Errorf("got %+v, %v", got, err)
	}
	mustMention(t, sg(t, b, "sg_vpd", "--inhex=-"), "Addressed logical unit", "0x5000c50001020304", "Target port group: 0x102")
}

func TestPartOfADeviceIDPageGivesNoIdentity(t *testing.T) {
	b := page(PageDeviceID, naa3, naa6)
	id, err := ParseDeviceID(b[:16])
	if short, ok := errors.AsType[*ShortError](err); !ok || short.Need != len(b) || id.Identity != "" {
		t.Errorf("cut page: %+v, %v", id, err)
	}
	if id, err := ParseDeviceID(page(PageDeviceID, naa3, "01030010 6001")); err == nil {
		t.Errorf("overrunning designator: %+v", id)
	}
}

func TestBlockLimitsAgreeWithSg3Utils(t *testing.T) {
	b := page(PageBlockLimits, "0000 0001 00000002 00000003 000000ff 00000004 00000005 00000006 80000007 0000000000000008",
		"00000000 00000000 00000000 00000000 00000000")
	want := BlockLimits{
		OptimalGranularity: 1, MaxTransfer: 2, OptimalTransfer: 3, MaxUnmap: 4, MaxUnmapRanges: 5,
		UnmapGranularity: 6, UnmapAlignment: 7, MaxWriteSame: 8,
	}
	if got, err := ParseBlockLimits(b); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	mustMention(t, sg(t, b, "sg_vpd", "--inhex=-"), "length granularity: 1", "Maximum transfer length: 2",
		"Optimal transfer length: 3", "unmap LBA count: 4", "descriptor count: 5", "unmap granularity: 6",
		"granularity alignment: 7", "write same length: 0x8")
}

func TestOldBlockLimitsPageReportsNoUnmap(t *testing.T) {
	b := append(page(PageBlockLimits, "0000 0000 00000800 00000000"), unhex("ffffffff ffffffff ffffffff")...)
	if got, err := ParseBlockLimits(b); err != nil || got != (BlockLimits{MaxTransfer: 2048}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestProvisioningAgreesWithSg3Utils(t *testing.T) {
	b := page(PageProvisioning, "00 a4 02 00")
	if got, err := ParseProvisioning(b); err != nil || got != (Provisioning{Unmap: true, WriteSame10: true, ReadsZeros: true, Thin: true}) {
		t.Errorf("got %+v, %v", got, err)
	}
	mustMention(t, sg(t, b, "sg_vpd", "--inhex=-"), "(LBPU): 1", "(LBPWS): 0", "(LBPWS10): 1", "(LBPRZ): 1", "thin provisioned")
}
