package vhostscsi

import "github.com/iserctl/iserctl/iscsi/scsi"

// modeForm is the layout of MODE SENSE(6) or (10) and its data (SPC-4, 7.5.5).
type modeForm struct {
	width        int // of each length, in bytes
	allocationAt int // in the CDB
	most         int // that the LUN is asked for
	headerLen    int
}

var (
	modeForm6  = modeForm{width: 1, allocationAt: 4, most: shortAllocation, headerLen: 4}
	modeForm10 = modeForm{width: 2, allocationAt: 7, most: 4096, headerLen: 8}
)

func (f modeForm) get(b []byte) int {
	if f.width == 1 {
		return int(b[0])
	}
	return int(be.Uint16(b))
}

func (f modeForm) put(b []byte, n int) {
	if f.width == 1 {
		b[0] = byte(n)
	} else {
		be.PutUint16(b, uint16(n))
	}
}

// modeSense asks for all of the data, so that it can be mended whatever part the guest wants.
// A guest sends flushes and FUA only if it finds a write cache, and does not ask again. A LUN
// can gain one, and a flush reports lost writes. So one is shown, whatever the LUN answers.
func (c *command) modeSense() result {
	const writeProtect, fua = 0x80, 0x10
	const changeable, saved, allSubpages = 1, 3, 0xff
	q, cdb, f := c.queue, c.cdb, modeForm10
	if cdb.Opcode() == scsi.OpModeSense6 {
		f = modeForm6
	}
	b := cdb.Bytes()
	control, page, allocation := b[2]>>6, scsi.ModePage(b[2])&scsi.ModeAll, f.get(b[f.allocationAt:])
	wantsCaching := (page == scsi.ModeCaching || page == scsi.ModeAll) && (b[3] == 0 || b[3] == allSubpages) && control != saved
	f.put(b[f.allocationAt:], f.most)
	data, r := c.ask(cdb, f.most)
	if r != good && !wantsCaching {
		return r
	}
	if len(data) < f.headerLen {
		data = make([]byte, f.headerLen)
	}
	data = data[:max(min(len(data), f.width+f.get(data)), f.headerLen)]
	pagesAt := min(f.headerLen+f.get(data[f.headerLen-f.width:]), len(data))
	pages := modePages(data[pagesAt:], wantsCaching)
	data = data[:pagesAt:pagesAt]
	for _, p := range pages {
		if mendModePage(p); control == changeable { // there is no MODE SELECT
			clear(p[modePageHeaderLen(p):])
		}
		if len(data)+len(p) <= f.most {
			data = append(data, p...)
		}
	}
	f.put(data, len(data)-f.width)
	if data[f.width+1] |= fua; q.disk.Geometry().ReadOnly { // the Disk flushes where the LUN has no FUA
		data[f.width+1] |= writeProtect
	}
	return c.answer(data, uint32(allocation))
}

const subpageFormat = 0x40

func modePageHeaderLen(p []byte) int {
	if p[0]&subpageFormat != 0 {
		return 4
	}
	return 2
}

// isModePage reports whether p is that page, and long enough for its first flags.
func isModePage(p []byte, page scsi.ModePage) bool {
	return scsi.ModePage(p[0])&(subpageFormat|scsi.ModeAll) == page && len(p) > 2
}

// modePages returns the whole pages of b. If a caching page is needed and missing, an empty one comes first.
func modePages(b []byte, needCaching bool) (pages [][]byte) {
	const cachingLen = 20
	for len(b) > 0 && len(b) >= modePageHeaderLen(b) {
		n := 2 + int(b[1])
		if b[0]&subpageFormat != 0 {
			n = 4 + int(be.Uint16(b[2:]))
		}
		if n > len(b) {
			break
		}
		needCaching = needCaching && !isModePage(b[:n], scsi.ModeCaching)
		pages, b = append(pages, b[:n]), b[n:]
	}
	if needCaching {
		return append([][]byte{{byte(scsi.ModeCaching), cachingLen - 2, cachingLen - 1: 0}}, pages...)
	}
	return pages
}

func mendModePage(p []byte) {
	const writeCache, descriptorSense = 0x04, 0x04
	switch {
	case isModePage(p, scsi.ModeCaching):
		p[2] |= writeCache
	case isModePage(p, scsi.ModeControl):
		p[2] &^= descriptorSense
	}
}
