package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func Example() {
	target := clienttest.NewTarget(nil) // stands in for an array
	defer target.Close()

	disk, err := client.Open(context.Background(), target.URL, nil)
	if err != nil {
		panic(err)
	}
	if _, err := disk.WriteAt([]byte("hello, disk"), 1000); err != nil {
		panic(err)
	}
	got := make([]byte, 11)
	if _, err := disk.ReadAt(got, 1000); err != nil {
		panic(err)
	}
	fmt.Printf("%s of %d MiB\n", got, disk.Size()>>20)
	if err := disk.Close(); err != nil { // it flushes, so its error matters
		panic(err)
	}
	// Output: hello, disk of 64 MiB
}

// A database logs in with CHAP, insists on PI, and fences the run before this one.
func ExampleOptions() {
	target := clienttest.NewTarget(&clienttest.Options{User: "alice", Secret: "correct-horse"})
	defer target.Close()

	disk, err := client.Open(context.Background(), target.URL, &client.Options{
		InitiatorName: "iqn.2026-01.com.example:db1",
		ISID:          [6]byte{0x80, 0xdb, 0x00, 0x01},
		CHAP:          client.NewCredentials("alice", "correct-horse"),
		PI:            lun.PIRequire,
	})
	if err != nil {
		panic(err)
	}
	defer disk.Close()
	fmt.Println("PI type", disk.LUN().Info().PIType)
	// Output: PI type 1
}

func ExampleDiscover() {
	target := clienttest.NewTarget(nil)
	defer target.Close()

	urls, err := client.Discover(context.Background(), "iser://"+target.Portal, nil)
	if err != nil {
		panic(err)
	}
	fmt.Println(slices.Contains(urls, target.URL))
	// Output: true
}

// A program marks each block with the number of the file that it belongs to.
func ExampleDisk_WriteWithTuples() {
	target := clienttest.NewTarget(nil)
	defer target.Close()
	ctx := context.Background()
	disk, err := client.Open(ctx, target.URL, nil)
	if err != nil {
		panic(err)
	}
	defer disk.Close()

	const off, file = 4096, 42
	data, tuples := make([]byte, disk.BlockSize()), make([]byte, pi.TupleLen)
	params := disk.PIParams(off)
	params.AppTag = file
	pi.Generate(params, data, tuples)
	if err := disk.WriteWithTuples(ctx, data, tuples, off, client.Checks{}); err != nil {
		panic(err)
	}

	err = disk.ReadWithTuples(ctx, data, tuples, off, client.Checks{AppTag: 43, AppMask: 0xffff})
	if bad, ok := errors.AsType[*lun.PIError](err); ok {
		fmt.Printf("LBA %d belongs to file %d, not %d\n", bad.LBA, bad.Actual, bad.Expected)
	}
	// Output: LBA 8 belongs to file 42, not 43
}
