package lun

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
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
func (f *findings) probe(ctx context.Context, u unit, n int) error {
	return f.identify(ctx, u, n, awaitReady, step{"READ CAPACITY", f.readCapacity}, step{"MODE SENSE", f.senseMode})
}

func (f *findings) inquire(ctx context.Context, u unit) (err error) {
	f.inquiry, err = ask(ctx, u, scsi.InquiryLen, fixed(scsi.Inquiry(scsi.InquiryLen)), scsi.ParseInquiry)
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case sense.Code == scsi.CodeLUNNotSupported, err == nil && !f.inquiry.Present():
		return ErrNoLUN
	case err == nil && !f.inquiry.IsDisk():
		return fmt.Errorf("%w: this one is a device of type %#02x, not a disk; try another number", ErrNoLUN, f.inquiry.DeviceType)
	}
	return err
}

// ready waits until the LUN takes commands, which also clears its unit attentions.
func ready(ctx context.Context, u unit) error {
	err := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})
	if sense, _ := errors.AsType[scsi.Sense](err); sense.Code == scsi.CodeStartRequired {
		if err = u.do(ctx, &iscsi.Task{CDB: scsi.StartStopUnit(true), Slow: true}); err == nil {
			err = u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})
		}
	}
	if hasStatus(err, scsi.StatusReservationConflict) {
		return nil // it is there, and someone else's for now
	}
	return err
}

func (f *findings) readCapacity(ctx context.Context, u unit) (err error) {
	f.capacity, err = ask(ctx, u, scsi.Capacity16Len, fixed(scsi.ReadCapacity16()), scsi.ParseCapacity16)
	if f.only10 = unsupported(err); f.only10 {
		f.capacity, err = ask(ctx, u, scsi.Capacity10Len, fixed(scsi.ReadCapacity10()), scsi.ParseCapacity10)
	}
	return err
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
	}
	if err == nil && slices.Contains(pages, scsi.PageProvisioning) {
		f.thin, err = readPage(ctx, u, scsi.PageProvisioning, scsi.ParseProvisioning)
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

func (f *findings) senseMode(ctx context.Context, u unit) (err error) {
	const n = 192 // some targets fail on more
	f.mode, err = ask(ctx, u, n, fixed(scsi.ModeSense6(scsi.ModeCaching, n)), scsi.ParseMode6)
	if unsupported(err) {
		f.mode, err = ask(ctx, u, n, fixed(scsi.ModeSense10(scsi.ModeCaching, n)), scsi.ParseMode10)
	}
	if hasStatus(err, scsi.StatusReservationConflict) {
		return nil // the zero Mode is the careful one
	}
	return optional(err)
}
