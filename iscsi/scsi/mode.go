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
func ParseMode6(b []byte) (Mode, error) { return parseMode(splitMode6(b)) }

// ParseMode10 decodes MODE SENSE(10) data. It needs only the header.
func ParseMode10(b []byte) (Mode, error) { return parseMode(splitMode10(b)) }

func parseMode(specific byte, pages []byte, err error) (Mode, error) {
	m := Mode{WriteProtected: specific&0x80 != 0, FUA: specific&0x10 != 0}
	if p := findModePage(pages, ModeCaching, 3); p != nil {
		m.HasCaching, m.WriteCache = true, p[2]&0x04 != 0
	}
	return m, err
}

// Control is what the control mode page says.
type Control struct {
	// TargetOwnsTags says that the page came with its ATO bit off. The target may then change
	// a block's application tag, and for type 3 its reference tag.
	TargetOwnsTags bool
}

// ParseControl6 finds the control mode page in MODE SENSE(6) data.
func ParseControl6(b []byte) (Control, error) { return parseControl(splitMode6(b)) }

// ParseControl10 finds the control mode page in MODE SENSE(10) data.
func ParseControl10(b []byte) (Control, error) { return parseControl(splitMode10(b)) }

func parseControl(_ byte, pages []byte, err error) (Control, error) {
	p := findModePage(pages, ModeControl, 6)
	return Control{TargetOwnsTags: p != nil && p[5]&0x80 == 0}, err
}

// splitMode6 returns the header's device-specific byte, and the pages.
func splitMode6(b []byte) (specific byte, pages []byte, err error) {
	const headerLen = 4
	if len(b) < headerLen {
		return 0, nil, &ShortError{"MODE SENSE(6) data", len(b), headerLen}
	}
	end := min(1+int(b[0]), len(b))
	return b[2], b[min(headerLen+int(b[3]), end):end], nil
}

func splitMode10(b []byte) (specific byte, pages []byte, err error) {
	const headerLen = 8
	if len(b) < headerLen {
		return 0, nil, &ShortError{"MODE SENSE(10) data", len(b), headerLen}
	}
	end := min(2+int(be.Uint16(b)), len(b))
	return b[3], b[min(headerLen+int(be.Uint16(b[6:])), end):end], nil
}

// findModePage returns the first n bytes of a page, or nil. n is at least 3.
func findModePage(pages []byte, page ModePage, n int) []byte {
	const subpageFormat = 0x40
	for len(pages) >= n {
		size := 2 + int(pages[1])
		if pages[0]&subpageFormat != 0 && len(pages) >= 4 {
			size = 4 + int(be.Uint16(pages[2:]))
		} else if ModePage(pages[0]&0x7f) == page && size >= n {
			return pages[:n]
		}
		pages = pages[min(size, len(pages)):]
	}
	return nil
}
