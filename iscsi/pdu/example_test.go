package pdu_test

import (
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// A Text Request is put together, and taken apart again.
func Example() {
	data := pdu.Text{{Key: "SendTargets", Value: "All"}}.Bytes()
	var h pdu.Header
	h.Reset(pdu.OpText, pdu.FlagFinal)
	h.Set(pdu.ITT, 7)
	h.SetDataLen(len(data))
	wire := append(append(h[:], data...), make([]byte, pdu.Pad(len(data)))...)

	got, _, data, err := pdu.Split(wire)
	if err != nil {
		panic(err)
	}
	text, err := pdu.ParseText(data)
	fmt.Println(len(wire), "bytes, tag", got.Get(pdu.ITT), text, err)
	// Output: 64 bytes, tag 7 [{SendTargets All}] <nil>
}
