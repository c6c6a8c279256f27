package iwarp

import (
	"bytes"
	"hash/crc32"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
)

// A frame may end anywhere, and a guest may change its pages between two frames.
func TestTailFollowsTheListWhereverTheFramesAreCut(t *testing.T) {
	head := verbstest.Pattern(96)
	sig := pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512, Check: pi.FieldGuard | pi.FieldRefTag}, Wire: true}
	for _, cut := range []int{4, 96, 100, 616, 700, 96 + 2*520} {
		data, tail := verbstest.Pattern(1024), new(wirebuf.Tail)
		if err := tail.Reset([][]byte{data[:300], data[300:]}, 0, nil, &sig); err != nil {
			t.Fatal(err)
		}
		sent := make([]byte, len(head)+tail.Len())
		m, sum := message{list: [][]byte{head}, tail: tail, left: len(sent)}, uint32(0)
		for m.left > 0 {
			if tail.Taken() {
				t.Fatalf("cut at %d: the tail is given back with %d bytes left", cut, m.left)
			}
			n := min(cut, m.left)
			sum, m.left = m.takeWithTail(sent[len(sent)-m.left:][:n], sum), m.left-n
			data[0]++
			data[600]++
		}
		res := pi.Strip(sig.Params, data, sent[len(head):])
		if !tail.Taken() || !bytes.HasPrefix(sent, head) || res.Verified != 2 || sum != crc32.Checksum(sent, crc32.MakeTable(crc32.Castagnoli)) {
			t.Errorf("cut at %d: taken %v, %+v, CRC %#x", cut, tail.Taken(), res, sum)
		}
	}
}
