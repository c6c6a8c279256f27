package vhostscsi

import (
	"slices"

	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const (
	vpdHeaderLen = 4
	// shortAllocation is what every target takes, also one that reads a single byte of the length.
	shortAllocation = 255

	pageCharacteristics scsi.Page = 0xb1
)

func (c *command) inquiry() result {
	const evpd = 0x01
	cdb := c.cdb.Bytes()
	page, allocation := scsi.Page(cdb[2]), be.Uint16(cdb[3:])
	var data []byte
	var r result
	switch {
	case cdb[1] == 0 && page == 0:
		data, r = c.standardInquiry(allocation)
	case cdb[1] != evpd:
		r = invalidField
	case page == scsi.PageSupported:
		data, r = c.supportedPages()
	case page == scsi.PageBlockLimits:
		data = c.queue.blockLimits()
	case page == scsi.PageProvisioning:
		data = c.queue.provisioning()
	case c.queue.shows(page):
		data, r = c.ask(c.cdb, int(allocation))
	default:
		r = invalidField
	}
	if r != good {
		return r
	}
	return c.answer(data, uint32(allocation))
}

// standardInquiry hides what takes commands that are refused here: ACA, ALUA, copying and enclosures.
func (c *command) standardInquiry(allocation uint16) ([]byte, result) {
	const normACA, protect, enclosure = 0x20, 0x01, 0x40
	data, r := c.ask(c.cdb, int(allocation))
	var head [7]byte
	copy(head[:], data)
	head[3] &^= normACA
	if head[5] = 0; c.queue.piType != pi.None {
		head[5] = protect
	}
	head[6] &^= enclosure
	copy(data, head[:])
	return data, r
}

// shows reports whether a page of the LUN passes through.
func (q *requestQueue) shows(page scsi.Page) bool {
	return page == scsi.PageSerial || page == scsi.PageDeviceID || page == pageCharacteristics ||
		page == scsi.PageExtended && q.piType != pi.None
}

func (c *command) supportedPages() ([]byte, result) {
	data, r := c.ask(scsi.InquiryVPD(scsi.PageSupported, shortAllocation), shortAllocation)
	if r != good && r.key != scsi.KeyIllegalRequest {
		return nil, r
	}
	theirs, _ := scsi.ParseSupportedPages(data) // without a list, there are only ours
	data = make([]byte, vpdHeaderLen)
	for i := range 1 << 8 {
		page := scsi.Page(i)
		ours := page == scsi.PageSupported || page == scsi.PageBlockLimits || page == scsi.PageProvisioning
		if ours || c.queue.shows(page) && slices.Contains(theirs, page) {
			data = append(data, byte(page))
		}
	}
	return vpdPage(scsi.PageSupported, data), good
}

// vpdPage fills in the header of b.
func vpdPage(page scsi.Page, b []byte) []byte {
	b[1] = byte(page)
	be.PutUint16(b[2:], uint16(len(b)-vpdHeaderLen))
	return b
}

// blockLimits has our limits, and the LUN's advice (SBC-3, 6.6.3).
func (q *requestQueue) blockLimits() []byte {
	const noEmptyWriteSame, alignmentValid = 0x01, 1 << 31
	g, b := q.disk.Geometry(), make([]byte, 64)
	blocks := func(bytes int64) uint32 { return uint32(bytes / int64(g.BlockSize)) }
	b[4] = noEmptyWriteSame
	be.PutUint16(b[6:], uint16(blocks(g.OptimalGranularity)))
	be.PutUint32(b[8:], maxTransfer(&g))
	if optimal := blocks(g.OptimalTransfer); optimal <= maxTransfer(&g) {
		be.PutUint32(b[12:], optimal)
	}
	if g.Trim {
		be.PutUint32(b[20:], blocks(vhostdisk.MaxTrim))
		be.PutUint32(b[24:], 1) // range
		be.PutUint32(b[28:], blocks(g.TrimGranularity))
		be.PutUint32(b[32:], blocks(g.TrimAlignment)|alignmentValid)
	}
	be.PutUint64(b[36:], uint64(blocks(vhostdisk.MaxZeroes)))
	return vpdPage(scsi.PageBlockLimits, b)
}

// provisioning offers each way to unmap blocks, or none (SBC-3, 6.6.4).
func (q *requestQueue) provisioning() []byte {
	const byUnmap, byWriteSame16, byWriteSame10, readsZeros, thin = 0x80, 0x40, 0x20, 0x04, 2
	b := make([]byte, 8)
	if stated := q.disk.Info().Provisioning; q.disk.Geometry().Trim {
		if b[5] = byUnmap | byWriteSame16 | byWriteSame10; stated.ReadsZeros {
			b[5] |= readsZeros
		}
		if stated.Thin {
			b[6] = thin
		}
	}
	return vpdPage(scsi.PageProvisioning, b)
}
