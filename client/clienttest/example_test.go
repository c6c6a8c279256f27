package clienttest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A test damages a block, to see what its program does about that.
func Example() {
	target := clienttest.NewTarget(&clienttest.Options{Size: 1 << 20, BlockSize: 4096})
	defer target.Close()
	disk, err := client.Open(context.Background(), target.URL, nil)
	if err != nil {
		panic(err)
	}
	defer disk.Close()

	data := make([]byte, 8*4096)
	if _, err := disk.WriteAt(data, 0); err != nil {
		panic(err)
	}
	if err := target.Corrupt(5); err != nil {
		panic(err)
	}
	_, err = disk.ReadAt(data, 0)
	if bad, ok := errors.AsType[*lun.PIError](err); ok {
		fmt.Printf("LBA %d has a wrong %v\n", bad.LBA, bad.Field)
	}
	// Output: LBA 5 has a wrong guard
}
