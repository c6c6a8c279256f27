package pi_test

import (
	"fmt"

	"github.com/iserctl/iserctl/pi"
)

func Example() {
	p := pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: 100, Check: pi.FieldGuard | pi.FieldRefTag}
	data, tuples := make([]byte, 4*512), make([]byte, 4*pi.TupleLen)
	pi.Generate(p, data, tuples)
	fmt.Println("verified:", pi.Verify(p, data, tuples).Verified)

	data[2*512] ^= 1
	bad := pi.Verify(p, data, tuples).First
	fmt.Printf("block %d has a wrong %v\n", bad.Block, bad.Field)
	// Output:
	// verified: 4
	// block 2 has a wrong guard
}
