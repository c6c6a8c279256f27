package compat

import (
	"context"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/nbd"
)

// apidiff knows a type by the path of the package that declares it, so it takes one
// that moved and left an alias behind for another type. This file has the compiler
// judge instead: it uses the types that nbd declared as a program of that time did.

type (
	releasedDisk interface {
		Geometry() nbd.Geometry
		TryBorrow(int) []byte
		Borrow(context.Context, int) ([]byte, error)
		Return([]byte)
		Submit(*nbd.Request)
		Kick()
	}
	releasedSharedDisk interface {
		releasedDisk
		Join(nbd.Owner)
		Leave(nbd.Owner, nbd.Departure)
	}
	releasedOwner interface {
		Complete(*nbd.Request, error)
		BatchEnd()
	}
)

// No interface has gained or lost a method.
var (
	_ nbd.Disk           = releasedDisk(nil)
	_ releasedDisk       = nbd.Disk(nil)
	_ nbd.SharedDisk     = releasedSharedDisk(nil)
	_ releasedSharedDisk = nbd.SharedDisk(nil)
	_ nbd.Owner          = releasedOwner(nil)
	_ releasedOwner      = nbd.Owner(nil)

	_ releasedSharedDisk           = (*lun.Disk)(nil)
	_ func(nbd.Disk) *nbd.Server   = nbd.NewServer
	_ func(block.Disk) *nbd.Server = nbd.NewServer
)

// The structs have their fields, and those that were comparable still are.
var (
	_ = map[nbd.Departure]bool{{Wrote: true, MissedFlush: true}: true}
	_ = map[nbd.Geometry]bool{{Size: int64(0), BlockSize: int(0), ReadOnly: true, Trim: true, WriteZeroes: true}: true}
	_ = nbd.Request{
		Op: nbd.Op(0), FUA: true, NoHole: true, Off: int64(0), Size: int64(0),
		Buf: []byte(nil), Owner: nbd.Owner(nil), Tag: uint64(0),
	}
	_ = asUint8(nbd.OpRead)
)

func asUint8[T ~uint8](v T) uint8 { return uint8(v) }

func TestNamesThatMovedToBlockKeepTheirValues(t *testing.T) {
	if ops := [...]nbd.Op{nbd.OpRead, nbd.OpWrite, nbd.OpFlush, nbd.OpTrim, nbd.OpWriteZeroes}; ops != [...]block.Op{0, 1, 2, 3, 4} {
		t.Errorf("the operations are %v", ops)
	}
	if [...]error{nbd.ErrReadOnly, nbd.ErrNoSpace, nbd.ErrShutdown} != [...]error{block.ErrReadOnly, block.ErrNoSpace, block.ErrShutdown} {
		t.Error("nbd has errors of its own, which no disk returns")
	}
}
