package scrub

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

var (
	wrongTag   = Block{LBA: 7, Verdict: Bad, Field: pi.FieldRefTag, Expected: 7}
	unreadable = Block{LBA: 9, Verdict: Unreadable, Err: scsi.Sense{Key: scsi.KeyMediumError}}
)

func printed(t *testing.T, asJSON bool, batches ...[]Block) string {
	t.Helper()
	var out strings.Builder
	p := NewPrinter(&out, asJSON)
	for _, bad := range batches {
		if err := p.List(bad); err != nil {
			t.Fatal(err)
		}
	}
	if err := p.Finish(Summary{Blocks: 20, Totals: Totals{Done: 10, Good: 5, Unprotected: 3, Bad: 2}}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestStreamedJSONIsOneObject(t *testing.T) {
	for want, batches := range map[string][][]Block{
		`[]`: {nil},
		`[{"lba":7,"verdict":"bad","field":"ref_tag","expected":7,"actual":0,"tuple":{"guard":0,"app_tag":0,"ref_tag":0}},` +
			`{"lba":9,"verdict":"unreadable","field":"unreadable","error":"medium error (sense 03/00/00)"}]`: {{wrongTag}, nil, {unreadable}},
	} {
		var got struct {
			BadBlocks json.RawMessage `json:"bad_blocks"`
			Done      int             `json:"blocks_done"`
		}
		text := printed(t, true, batches...)
		err := json.Unmarshal([]byte(text), &got)
		if list, _ := json.Marshal(got.BadBlocks); err != nil || string(list) != want || got.Done != 10 {
			t.Errorf("%v in %s", err, text)
		}
	}
}

func TestTextNamesTheFieldAndBothValues(t *testing.T) {
	const want = `LBA 7: bad ref_tag: expected 0x00000007, actual 0x00000000 (the tuple is all zero, as some targets leave it on blocks that were never written)
LBA 9: unreadable: medium error (sense 03/00/00)
checked 10 of 20 blocks: 5 good, 3 unprotected, 2 bad
`
	if got := printed(t, false, []Block{wrongTag, unreadable}); got != want {
		t.Errorf("got\n%s", got)
	}
}
