package iscsi_test

import (
	"context"
	"fmt"
	"log"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// A program keeps a file's number in the high byte of each block's application
// tag, and a version in the low byte. Its reads compare only the file's number.
func Example_ownTuples() {
	target := clienttest.NewTarget(nil) // with PI type 1 and blocks of 512 bytes
	defer target.Close()

	ctx := context.Background()
	session, err := iscsi.Login(ctx, iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}, iscsi.Config{
		InitiatorName: "iqn.2026-01.com.example:host",
		TargetName:    target.Name,
		ISID:          iscsi.RandomISID(),
	})
	orExit(err)
	defer func() { orExit(session.Logout(ctx)) }()
	// A target fails a new session's first command with a unit attention.
	_ = session.Do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})

	const lba, blocks = 8, 2
	transfer := func(write bool, p pi.Params, data, tuples []byte) pi.Result {
		task := iscsi.Task{
			CDB: scsi.RW{Write: write, Protect: scsi.ProtectAll, LBA: lba, Blocks: blocks}.CDB16(),
			Transfer: iscsi.Transfer{
				Write: write, Data: data, Tuples: tuples,
				Signature: pi.Signature{Params: p, Memory: pi.Separate, Wire: true},
			},
		}
		orExit(session.Do(ctx, &task))
		// The target's success says neither that all data moved nor that it is right.
		if task.Moved != task.WireLen() {
			log.Fatalf("only %d bytes moved", task.Moved)
		}
		return task.PI
	}
	params := pi.Params{
		Type: pi.Type1, BlockSize: 512, RefTag: lba,
		AppTag: 0x2a07, AppMask: 0xff00, // file 0x2a, version 7
		Check: pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag,
	}

	data, tuples := make([]byte, blocks*512), make([]byte, blocks*pi.TupleLen)
	for i := range data {
		data[i] = byte(i)
	}
	pi.Generate(params, data, tuples)
	fmt.Println("written:", transfer(true, params, data, tuples).OK())

	clear(data)
	clear(tuples)
	params.AppTag = 0x2a00 // any version of that file
	fmt.Println("verified:", transfer(false, params, data, tuples).Verified)
	for i := range blocks {
		t := pi.DecodeTuple(tuples[i*pi.TupleLen:])
		fmt.Printf("guard %#04x, application tag %#04x, reference tag %d\n", t.Guard, t.AppTag, t.RefTag)
	}

	params.AppTag = 0x2b00 // another file
	bad := transfer(false, params, data, tuples).First
	fmt.Printf("LBA %d: %v is %#04x, not %#04x\n", lba+bad.Block, bad.Field, bad.Actual, bad.Expected)

	// Output:
	// written: true
	// verified: 2
	// guard 0x4f10, application tag 0x2a07, reference tag 8
	// guard 0x4f10, application tag 0x2a07, reference tag 9
	// LBA 8: app_tag is 0x2a07, not 0x2b00
}

func orExit(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
