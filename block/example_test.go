package block_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// A block that lies in two pieces of the caller's memory is written with the caller's own tuple.
func Example() {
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

	data, tuple := bytes.Repeat([]byte{'a'}, 512), make([]byte, pi.TupleLen)
	pi.Generate(pi.Params{Type: disk.Geometry().PIType, BlockSize: 512, RefTag: 8, AppTag: 0x1234}, data, tuple)
	r := block.Request{
		Op: block.OpWrite, Off: 8 * 512, Size: 512,
		Data: block.List{Segments: [][]byte{data[:100], data[100:]}},
		PI:   block.Protection{Tuples: block.List{Segments: [][]byte{tuple}}},
	}
	fmt.Println("write:", block.Do(disk, r))

	data[0] ^= 1
	fmt.Println("damaged write refused:", errors.Is(block.Do(disk, r), block.ErrProtection))

	clear(tuple)
	r.Op = block.OpRead
	fmt.Println("read:", block.Do(disk, r))
	fmt.Printf("%s, application tag %#x\n", data[:3], pi.DecodeTuple(tuple).AppTag)
	// Output:
	// write: <nil>
	// damaged write refused: true
	// read: <nil>
	// aaa, application tag 0x1234
}
