package daemon

import (
	"testing"

	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestOnlyAFieldKnownToBeZeroSuggestsAnAllZeroTuple(t *testing.T) {
	for e, want := range map[lun.PIError]bool{
		{HasValues: true, Expected: 7}:            true,
		{HasValues: true, Expected: 7, Actual: 1}: false,
		{ByTarget: true}:                          false,
	} {
		if _, noted := piFields(&e)["note"]; noted != want {
			t.Errorf("%+v has a note: %v", e, noted)
		}
	}
}
