package scsi

// ModePage names a mode page.
type ModePage uint8

// The mode pages.
const (
	ModeCaching ModePage = 0x08
	ModeControl ModePage = 0x0a
	ModeAll     ModePage = 0x3f
)

// ModeSense6 builds a MODE SENSE(6) for up to n bytes of a page's current values.
func ModeSense6(page ModePage, n uint8) CDB {
	c := newCDB(OpModeSense6)
	c.b[2], c.b[4] = byte(page&ModeAll), n
	return c
}

// ModeSense10 builds a MODE SENSE(10) for up to n bytes of a page's current values.
func ModeSense10(page ModePage, n uint16) CDB {
	c := newCDB(OpModeSense10)
	c.b[2] = byte(page & ModeAll)
	be.PutUint16(c.b[7:], n)
	return c
}

// Mode is what MODE SENSE says about writing to a LUN.
type Mode struct {
	WriteProtected bool
	FUA            bool // the FUA bit works
	HasCaching     bool // the caching page came; without it, assume a write cache
	WriteCache     bool // a write can be acknowledged before it is durable
}

// ParseMode6 decodes MODE SENSE(6) data. It needs only the header.
func ParseMode6(b []byte) (Mode, error) {
	const headerLen = 4
	if len(b) < headerLen {
		return Mode{}, &ShortError{"MODE SENSE(6) data", len(b), headerLen}
	}
	return parseMode(b, b[2], headerLen+int(b[3]), 1+int(b[0])), nil
}

// ParseMode10 decodes MODE SENSE(10) data. It needs only the header.
func ParseMode10(b []byte) (Mode, error) {
	const headerLen = 8
	if len(b) < headerLen {
		return Mode{}, &ShortError{"MODE SENSE(10) data", len(b), headerLen}
	}
	return parseMode(b, b[3], headerLen+int(be.Uint16(b[6:])), 2+int(be.Uint16(b))), nil
}

// parseMode reads the header's device-specific byte and the pages in b[off:end].
func parseMode(b []byte, specific byte, off, end int) Mode {
	const subpageFormat = 0x40
	m := Mode{WriteProtected: specific&0x80 != 0, FUA: specific&0x10 != 0}
	for end = min(end, len(b)); off+3 <= end; {
		p := b[off:end]
		switch {
		case p[0]&subpageFormat != 0 && len(p) >= 4:
			off += 4 + int(be.Uint16(p[2:]))
		case ModePage(p[0]&0x7f) == ModeCaching && p[1] > 0:
			m.HasCaching, m.WriteCache = true, p[2]&0x04 != 0
			return m
		default:
			off += 2 + int(p[1])
		}
	}
	return m
}
