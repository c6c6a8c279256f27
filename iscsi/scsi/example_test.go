package scsi_test

import (
	"fmt"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// A protected read is built, and the sense data of its failure decoded.
func Example() {
	cdb := scsi.RW{Protect: scsi.ProtectAll, LBA: 0x1000, Blocks: 8}.CDB16()
	fmt.Printf("% x\n", cdb.Bytes())

	sense, err := scsi.ParseSense([]byte{0xf0, 0, 0x0b, 0, 0, 0x10, 0x03, 10, 0, 0, 0, 0, 0x10, 0x01, 0, 0, 0, 0})
	if err != nil {
		panic(err)
	}
	fmt.Printf("wrong %v at LBA %#x\n", sense.Code.PIField(), sense.Info)
	// Output:
	// 88 20 00 00 00 00 00 00 10 00 00 00 00 08 00 00
	// wrong guard at LBA 0x1003
}
