package scsi

import "fmt"

// Page names a page of vital product data (VPD).
type Page uint8

// The VPD pages that iserctl reads or serves.
const (
	PageSupported    Page = 0x00
	PageSerial       Page = 0x80
	PageDeviceID     Page = 0x83
	PageExtended     Page = 0x86
	PageBlockLimits  Page = 0xb0
	PageProvisioning Page = 0xb2
)

const vpdHeaderLen = 4

// InquiryVPD builds an INQUIRY for up to n bytes of a VPD page. Targets older
// than SPC-3 read only the low byte of n, so start with 255 or less.
func InquiryVPD(page Page, n uint16) CDB {
	c := Inquiry(n)
	c.b[1], c.b[2] = 0x01, byte(page)
	return c
}

// vpdPage returns the whole page, with its header so that offsets match the
// standard's tables.
func vpdPage(b []byte, page Page) ([]byte, error) {
	need := vpdHeaderLen
	if len(b) >= need {
		if Page(b[1]) != page {
			return nil, fmt.Errorf("asked for VPD page 0x%02x and got page 0x%02x", uint8(page), b[1])
		}
		need += int(be.Uint16(b[2:]))
	}
	if len(b) < need {
		return nil, &ShortError{fmt.Sprintf("VPD page 0x%02x", uint8(page)), len(b), need}
	}
	return b[:need], nil
}

// fixedPage pads a page that an older standard made shorter. In these pages
// zero means "not reported".
func fixedPage(b []byte, page Page) (f [64]byte, err error) {
	b, err = vpdPage(b, page)
	copy(f[:], b)
	return f, err
}

// ParseSupportedPages decodes PageSupported.
func ParseSupportedPages(b []byte) ([]Page, error) {
	b, err := vpdPage(b, PageSupported)
	if err != nil {
		return nil, err
	}
	var pages []Page
	for _, p := range b[vpdHeaderLen:] {
		pages = append(pages, Page(p))
	}
	return pages, nil
}

// ParseSerial decodes PageSerial.
func ParseSerial(b []byte) (string, error) {
	b, err := vpdPage(b, PageSerial)
	if err != nil {
		return "", err
	}
	return printable(b[vpdHeaderLen:]), nil
}

// BlockLimits holds a LUN's limits in blocks. Zero means not reported, which for
// MaxUnmap and MaxUnmapRanges means that there is no UNMAP.
type BlockLimits struct {
	MaxTransfer        uint32
	OptimalTransfer    uint32
	OptimalGranularity uint16
	MaxUnmap           uint32
	MaxUnmapRanges     uint32 // descriptors in one UNMAP
	UnmapGranularity   uint32
	UnmapAlignment     uint32
	MaxWriteSame       uint64
}

// ParseBlockLimits decodes PageBlockLimits.
func ParseBlockLimits(b []byte) (BlockLimits, error) {
	f, err := fixedPage(b, PageBlockLimits)
	l := BlockLimits{
		OptimalGranularity: be.Uint16(f[6:]),
		MaxTransfer:        be.Uint32(f[8:]),
		OptimalTransfer:    be.Uint32(f[12:]),
		MaxUnmap:           be.Uint32(f[20:]),
		MaxUnmapRanges:     be.Uint32(f[24:]),
		UnmapGranularity:   be.Uint32(f[28:]),
		MaxWriteSame:       be.Uint64(f[36:]),
	}
	if f[32]&0x80 != 0 {
		l.UnmapAlignment = be.Uint32(f[32:]) &^ (1 << 31)
	}
	return l, err
}

// Provisioning says how a LUN's blocks can be unmapped.
type Provisioning struct {
	Unmap       bool // by UNMAP
	WriteSame16 bool // by WRITE SAME(16) with the UNMAP bit
	WriteSame10 bool // by WRITE SAME(10) with the UNMAP bit
	ReadsZeros  bool // an unmapped block reads as zeros
	Thin        bool // a write can fail for lack of space
}

// ParseProvisioning decodes PageProvisioning.
func ParseProvisioning(b []byte) (Provisioning, error) {
	f, err := fixedPage(b, PageProvisioning)
	return Provisioning{
		Unmap:       f[5]&0x80 != 0,
		WriteSame16: f[5]&0x40 != 0,
		WriteSame10: f[5]&0x20 != 0,
		ReadsZeros:  f[5]&0x04 != 0,
		Thin:        f[6]&0x07 == 2,
	}, err
}
