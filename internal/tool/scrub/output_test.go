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
	p := NewPrinter(&out, blockSize, asJSON)
	for _, bad := range batches {
		var next uint64
		if len(bad) > 0 {
			next = bad[len(bad)-1].LBA + 1
		}
		if err := p.List(bad, next); err != nil {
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
	const want = `LBA 7: bad ref_tag: expected 0x00000007, actual 0x00000000 (the tuple is all zero, as some targets leave it on blocks that were never written); 512 bytes at offset 3584
LBA 9: unreadable: medium error (sense 03/00/00); 512 bytes at offset 4608
checked 10 of 20 blocks: 5 good, 3 unprotected, 2 bad
`
	if got := printed(t, false, []Block{wrongTag, unreadable}); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestNeighboursShareALineAcrossPieces(t *testing.T) {
	var bad []Block
	for lba := range uint64(128) {
		bad = append(bad, Block{LBA: 1024 + lba, Verdict: Bad, Field: pi.FieldGuard, Tuple: pi.Tuple{Guard: 1}})
	}
	const alike = "LBA 1024-1151: bad guard in 128 blocks; 65536 bytes at offset 524288\nchecked"
	if got := printed(t, false, bad[:100], bad[100:]); !strings.HasPrefix(got, alike) {
		t.Errorf("got\n%s", got)
	}
	bad[0].Repair, bad[1].Repair, bad[3].Field = Mended, Mended, pi.FieldRefTag
	const mixed = `LBA 1024-1025: bad guard in 2 blocks; 1024 bytes at offset 524288; mended
LBA 1026-1151: bad guard or ref_tag in 126 blocks; 64512 bytes at offset 525312
checked`
	if got := printed(t, false, bad); !strings.HasPrefix(got, mixed) {
		t.Errorf("got\n%s", got)
	}
}

func TestALineIsWrittenOnceTheScrubHasPassedIt(t *testing.T) {
	var out strings.Builder
	p := NewPrinter(&out, blockSize, false)
	if err := p.List([]Block{wrongTag}, 8); err != nil || out.Len() > 0 || !p.Waiting() {
		t.Fatalf("%v after %q", err, &out)
	}
	if err := p.List(nil, 16); err != nil || !strings.HasPrefix(out.String(), "LBA 7: ") {
		t.Errorf("%v after %q", err, &out)
	}
}
