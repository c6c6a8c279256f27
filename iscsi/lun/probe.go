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
	mode     scsi.Mode
}

// probe finds LUN n and asks it everything.
func probe(ctx context.Context, u unit, n int) (f findings, err error) {
	if u.address, err = findAddress(ctx, u, n); err != nil {
		return f, err
	}
	f.address = u.address
	for _, step := range []struct {
		command string
		run     func(context.Context, unit) error
	}{
		{"INQUIRY", f.inquire},
		{"TEST UNIT READY", ready},
		{"READ CAPACITY", f.readCapacity},
		{"INQUIRY for vital product data", f.readPages},
		{"MODE SENSE", f.senseMode},
	} {
		if err := step.run(ctx, u); err != nil {
			return f, fmt.Errorf("probe LUN %d with %s: %w", n, step.command, err)
		}
	}
	return f, nil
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
