package scsi

// InquiryLen is the allocation length that every target takes for standard
// INQUIRY data, and all that ParseInquiry reads.
const InquiryLen = 36

// Inquiry builds an INQUIRY for up to n bytes of standard data.
func Inquiry(n uint16) CDB {
	c := newCDB(OpInquiry)
	be.PutUint16(c.b[3:], n)
	return c
}

// InquiryData is standard INQUIRY data.
type InquiryData struct {
	Qualifier  uint8 // 0 if a device is there, 1 if it is absent for now, 3 if none can be
	DeviceType uint8 // 0 for a disk
	Version    uint8 // 5 is SPC-3, 6 is SPC-4
	Protect    bool  // the device knows PI; Capacity says whether it is on
	ALUA       bool  // paths can differ in their access state
	// ExplicitALUA says that an initiator may change that state, with SetTargetPortGroup.
	ExplicitALUA bool

	Vendor, Product, Revision string
}

// Present reports whether a device is behind the LUN. Some targets mark an
// empty LUN by its device type alone.
func (d InquiryData) Present() bool { return d.Qualifier == 0 && d.DeviceType != 0x1f }

// IsDisk reports whether the LUN is a direct-access block device.
func (d InquiryData) IsDisk() bool { return d.Qualifier == 0 && d.DeviceType == 0 }

// ParseInquiry decodes standard INQUIRY data. Fields that are missing after the
// first five bytes stay zero.
func ParseInquiry(b []byte) (InquiryData, error) {
	const headerLen = 5
	if len(b) < headerLen {
		return InquiryData{}, &ShortError{"INQUIRY data", len(b), headerLen}
	}
	var f [InquiryLen]byte
	copy(f[:], b[:min(len(b), headerLen+int(b[4]))])
	return InquiryData{
		Qualifier:    f[0] >> 5,
		DeviceType:   f[0] & 0x1f,
		Version:      f[2],
		Protect:      f[5]&0x01 != 0,
		ALUA:         f[5]&0x30 != 0,
		ExplicitALUA: f[5]&0x20 != 0,
		Vendor:       printable(f[8:16]),
		Product:      printable(f[16:32]),
		Revision:     printable(f[32:36]),
	}, nil
}
