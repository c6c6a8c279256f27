package scsi

import (
	"slices"
	"testing"
)

func TestGetLBAStatusIsWhatSg3UtilsSends(t *testing.T) {
	mustMention(t, sgSends(t, "sg_get_lba_status", "--lba=0x0102030405060708", "--maxlen=0x508"), spelled(GetLBAStatus(0x0102030405060708, 0x508)))
}

func TestSg3UtilsReadsOurLBAStatus(t *testing.T) {
	runs := []LBAStatus{{Range{0x0102030405, 0x60708}, Deallocated}, {Range{0x0102090b0d, 1}, Mapped}, {Range{0x0102090b0e, 2}, Anchored}}
	b := AppendLBAStatus(nil, runs...)
	mustMention(t, sg(t, b, "sg_get_lba_status", "--inhex=-", "--maxlen=56", "--brief"),
		"0x0000000102030405  0x60708  1", "0x0000000102090b0d  0x1  0", "0x0000000102090b0e  0x2  2")
	if got := ParseLBAStatus(nil, b); !slices.Equal(got, runs) || len(b) != LBAStatusLen(3) {
		t.Errorf("%d bytes parse as %v", len(b), got)
	}
}

func TestLBAStatusEndsWithTheShorterOfItsLengths(t *testing.T) {
	const two = "0000000000000001 00000002 01000000 0000000000000003 00000004 f0000000"
	for data, want := range map[string]int{
		"00000024 00000000" + two:          2,
		"ffffffff 00000000" + two + "0000": 2,
		"00000023 00000000" + two:          1,
		"00000000 00000000" + two:          0,
		"000024":                           0,
	} {
		if got := ParseLBAStatus(nil, unhex(data)); !slices.Equal(got, []LBAStatus{{Range{1, 2}, Deallocated}, {Range{3, 4}, Mapped}}[:want]) {
			t.Errorf("%s parses as %v", data, got)
		}
	}
}
