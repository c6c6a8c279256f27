package lun_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// A block that has gone bad on the medium is never read as good.
func ExampleOpen() {
	target := clienttest.NewTarget(nil)
	defer target.Close()
	ctx := context.Background()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:   []iscsi.Dialer{iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}},
		Session: iscsi.Config{InitiatorName: "iqn.2026-01.com.example:host", TargetName: target.Name},
	})
	if err != nil {
		panic(err)
	}
	defer disk.Close(ctx)

	r := block.Request{Op: block.OpWrite, Size: 4096, Buf: make([]byte, 4096)}
	if err := errors.Join(block.Do(disk, r), target.Corrupt(3)); err != nil {
		panic(err)
	}
	r.Op = block.OpRead
	if bad, ok := errors.AsType[*lun.PIError](block.Do(disk, r)); ok {
		fmt.Printf("PI type %d: LBA %d has a wrong %v\n", disk.Info().PIType, bad.LBA, bad.Field)
	}
	// Output: PI type 1: LBA 3 has a wrong guard
}
