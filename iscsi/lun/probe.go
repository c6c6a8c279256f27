package lun

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// findings is what a LUN says about itself.
type findings struct {
	address  scsi.LUN
	inquiry  scsi.InquiryData
	capacity scsi.Capacity
	only10   bool // it has no READ CAPACITY(16), so no other 16-byte command either
	serial   string
	id       scsi.DeviceID
	limits   scsi.BlockLimits
	thin     scsi.Provisioning
	mode     scsi.Mode

	// Only the probe of Open finds these.
	control scsi.Control
	read16  bool // a READ(16) has worked
}

// step is one question of a probe.
type step struct {
	command string
	ask     func(context.Context, unit) error
}

// identify finds LUN n and asks who it is, which works on a path in any access
// state. The identity comes after the other steps: they take the unit attentions
// that would tell of a change.
func (f *findings) identify(ctx context.Context, u unit, n int, others ...step) (err error) {
	if f.address, err = findAddress(ctx, u, n); err != nil {
		return err
	}
	u.address = f.address
	for _, s := range slices.Concat([]step{{"INQUIRY", f.inquire}}, others, []step{{"INQUIRY for vital product data", f.readPages}}) {
		if err := s.ask(ctx, u); err != nil {
			return fmt.Errorf("probe LUN %v with %s: %w", f.address, s.command, err)
		}
	}
	return nil
}

var awaitReady = step{"TEST UNIT READY", ready}

// probe finds LUN n and asks it everything.
func (f *findings) probe(ctx context.Context, u unit, n int, more ...step) error {
	return f.identify(ctx, u, n, append([]step{awaitReady, {"READ CAPACITY", f.readCapacity}, {"MODE SENSE", f.senseMode}}, more...)...)
}

// model is the vendor and the product.
func (f *findings) model() string { return f.inquiry.Vendor + " " + f.inquiry.Product }

// isPlaceholder knows the LUNs that arrays call disks although they store nothing: an E-series
// takes its management commands through one, and a VNX shows one to a host that has no LUN 0.
func (f *findings) isPlaceholder() bool {
	return f.inquiry.Product == "Universal Xport" || f.model() == "DGC LUNZ"
}

func (f *findings) inquire(ctx context.Context, u unit) (err error) {
	const notConnected = 1
	f.inquiry, err = ask(ctx, u, scsi.InquiryLen, fixed(scsi.Inquiry(scsi.InquiryLen)), scsi.ParseInquiry)
	// Through an unavailable port, a disk may say that it is not connected.
	if err == nil && f.inquiry.Qualifier == notConnected && f.inquiry.DeviceType == 0 && f.inquiry.ALUA {
		if refusal := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()}); isLost(refusal) {
			return refusal
		} else if isPassive(refusal) {
			f.inquiry.Qualifier = 0
		}
	}
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case sense.Code == scsi.CodeLUNNotSupported, err == nil && !f.inquiry.Present():
		return ErrNoLUN
	case err == nil && !f.inquiry.IsDisk():
		return fmt.Errorf("%w: this one is a device of type %#02x, not a disk; try another number", ErrNoLUN, f.inquiry.DeviceType)
	case err == nil && f.isPlaceholder():
		return fmt.Errorf("%w: this one is the array's own %q, which stores nothing; try another number", ErrNoLUN, f.inquiry.Product)
	}
	return err
}

// ready waits until the LUN takes commands, which also clears its unit attentions.
func ready(ctx context.Context, u unit) error {
	err := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})
	if sense, _ := errors.AsType[scsi.Sense](err); sense.Code == scsi.CodeStartRequired {
		if err = u.do(ctx, &iscsi.Task{CDB: scsi.StartStopUnit(true), Slow: true}); err == nil || unsupported(err) {
			err = u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})
		}
	}
	if isConflict(err) {
		return nil // it is there, and someone else's for now
	}
	if unsupported(err) {
		return nil // the next questions will tell
	}
	return err
}

func (f *findings) readCapacity(ctx context.Context, u unit) (err error) {
	f.capacity, err = ask(ctx, u, scsi.Capacity16Len, fixed(scsi.ReadCapacity16()), scsi.ParseCapacity16)
	parse := scsi.ParseCapacity10
	if f.only10 = unsupported(err); f.only10 {
		parse = parseCappedCapacity10
	}
	// The short form says nothing of PI, so a LUN that may have some must not come to it by a mishap.
	if f.only10 || err != nil && advisory(err) == nil && !f.inquiry.Protect {
		f.capacity, err = ask(ctx, u, scsi.Capacity10Len, fixed(scsi.ReadCapacity10()), parse)
	}
	return err
}

// parseCappedCapacity10 gives a LUN that has outgrown its commands the most blocks that they can count.
func parseCappedCapacity10(b []byte) (scsi.Capacity, error) {
	if bytes.HasPrefix(b, []byte{0xff, 0xff, 0xff, 0xff}) {
		b[3]--
	}
	return scsi.ParseCapacity10(b)
}

func (f *findings) readPages(ctx context.Context, u unit) error {
	pages, err := readPage(ctx, u, scsi.PageSupported, scsi.ParseSupportedPages)
	if err == nil && slices.Contains(pages, scsi.PageSerial) {
		f.serial, err = readPage(ctx, u, scsi.PageSerial, scsi.ParseSerial)
	}
	if err == nil && slices.Contains(pages, scsi.PageDeviceID) {
		f.id, err = readPage(ctx, u, scsi.PageDeviceID, scsi.ParseDeviceID)
	}
	if err == nil && slices.Contains(pages, scsi.PageBlockLimits) {
		f.limits, err = readPage(ctx, u, scsi.PageBlockLimits, scsi.ParseBlockLimits)
		err = advisory(err)
	}
	if err == nil && slices.Contains(pages, scsi.PageProvisioning) {
		f.thin, err = readPage(ctx, u, scsi.PageProvisioning, scsi.ParseProvisioning)
		err = advisory(err)
	}
	return err
}

// readPage returns a VPD page, or its zero value if the target has none to give.
func readPage[T any](ctx context.Context, u unit, page scsi.Page, parse func([]byte) (T, error)) (T, error) {
	value, err := ask(ctx, u, math.MaxUint8, func(n int) scsi.CDB {
		return scsi.InquiryVPD(page, uint16(min(n, math.MaxUint16)))
	}, parse)
	return value, optional(err)
}

// senseMode leaves the zero Mode, which is the careful one, if the target does not tell.
func (f *findings) senseMode(ctx context.Context, u unit) (err error) {
	f.mode, err = readModePage(ctx, u, scsi.ModeCaching, scsi.ParseMode6, scsi.ParseMode10)
	if unsupported(err) { // any answer has the header, which tells of write protection
		f.mode, err = readModePage(ctx, u, scsi.ModeAll, scsi.ParseMode6, scsi.ParseMode10)
	}
	return advisory(err)
}

func (f *findings) senseControl(ctx context.Context, u unit) (err error) {
	if f.formattedPI() != pi.None {
		f.control, err = readModePage(ctx, u, scsi.ModeControl, scsi.ParseControl6, scsi.ParseControl10)
	}
	return advisory(err)
}

func readModePage[T any](ctx context.Context, u unit, page scsi.ModePage, parse6, parse10 func([]byte) (T, error)) (T, error) {
	const n = 192 // some targets fail on more
	value, err := ask(ctx, u, n, fixed(scsi.ModeSense6(page, n)), parse6)
	if unsupported(err) {
		value, err = ask(ctx, u, n, fixed(scsi.ModeSense10(page, n)), parse10)
	}
	return value, err
}
