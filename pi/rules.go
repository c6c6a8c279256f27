package pi

import (
	"encoding/binary"
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/crc"
)

// Validate reports why tuples cannot be made or checked with p, if they cannot.
func (p Params) Validate() error {
	switch {
	case p.Type < Type1 || p.Type > Type3:
		return fmt.Errorf("protection type %d has no tuples; use type 1, 2 or 3", p.Type)
	case p.BlockSize != 512 && p.BlockSize != 4096:
		return fmt.Errorf("blocks of %d bytes cannot be protected; use 512 or 4096", p.BlockSize)
	case p.Check&^(FieldGuard|FieldAppTag|FieldRefTag) != 0:
		return fmt.Errorf("checks %#x name a field that tuples do not have", uint8(p.Check))
	}
	return nil
}

// Advance returns the parameters of the run that starts that many blocks later.
func (p Params) Advance(blocks int) Params {
	p.RefTag = p.tuple(blocks, 0).RefTag
	return p
}

// step is what the reference tag gains from one block to the next.
func (p *Params) step() uint32 {
	if p.Type == Type3 {
		return 0
	}
	return 1
}

// masks returns the bits of a packed tuple that the checks look at, and those that,
// all set, turn its checks off.
func (p *Params) masks() (compared, escape uint64) {
	var appMask uint16
	if p.Check&FieldAppTag != 0 {
		appMask = p.AppMask
	}
	return crc.Masks(p.Check&FieldGuard != 0, appMask, p.Check&FieldRefTag != 0, p.Type == Type3)
}

// tuple returns the tuple of a block that has this guard.
func (p *Params) tuple(block int, guard uint16) Tuple {
	return Tuple{guard, p.AppTag, p.RefTag + uint32(block)*p.step()}
}

// stamp writes the tuples of the blocks from first on, which have these guards.
//
// A 512-byte CRC takes only some 60 cycles, so this loop and allAsStamped
// are kept free of calls and of work that can be done before them.
func (p *Params) stamp(tuples column, first int, guards []uint16) {
	app, ref, step := Tuple{AppTag: p.AppTag}.pack(), p.tuple(first, 0).RefTag, p.step()
	at := first * tuples.stride
	for _, guard := range guards {
		binary.BigEndian.PutUint64(tuples.tupleAt(at), app|Tuple{Guard: guard, RefTag: ref}.pack())
		at += tuples.stride
		ref += step
	}
}

// check adds to res the blocks from first on, whose data has these guards.
func (p *Params) check(res *Result, tuples column, first int, guards []uint16) {
	if p.Check == 0 {
		return
	}
	if p.allAsStamped(tuples, first, guards) {
		res.Verified += len(guards)
		return
	}
	compared, escape := p.masks()
	for i, guard := range guards {
		block := first + i
		got, want := binary.BigEndian.Uint64(tuples.from(block)), p.tuple(block, guard).pack()
		switch diff := (got ^ want) & compared; {
		case got&escape == escape:
			res.Escaped++
		case diff == 0:
			res.Verified++
		case res.OK():
			res.First = mismatch(block, unpack(diff), unpack(want), unpack(got))
		}
	}
}

// allAsStamped is the common case of check: every tuple is the one that stamp
// would write, and so passes whatever is compared, and none is an escape.
func (p *Params) allAsStamped(tuples column, first int, guards []uint16) bool {
	app, ref, step := Tuple{AppTag: p.AppTag}.pack(), p.tuple(first, 0).RefTag, p.step()
	at := first * tuples.stride
	for _, guard := range guards {
		if binary.BigEndian.Uint64(tuples.tupleAt(at)) != app|(Tuple{Guard: guard, RefTag: ref}).pack() {
			return false
		}
		at += tuples.stride
		ref += step
	}
	return p.AppTag != 0xFFFF
}

// mismatch describes the first field that is set in diff.
func mismatch(block int, diff, want, got Tuple) Mismatch {
	switch {
	case diff.Guard != 0:
		return Mismatch{block, FieldGuard, uint32(want.Guard), uint32(got.Guard)}
	case diff.AppTag != 0:
		return Mismatch{block, FieldAppTag, uint32(want.AppTag), uint32(got.AppTag)}
	}
	return Mismatch{block, FieldRefTag, want.RefTag, got.RefTag}
}
