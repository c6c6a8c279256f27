package inspect

import (
	"maps"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestKeysArePrintableAndHoldNothingOfCHAP(t *testing.T) {
	r := Describe("", lun.Info{BlockSize: 512}, iscsi.Keys{
		"TargetAlias": "a\x1b[2J\u009b\n", "X-\a": "1", "AuthMethod": "CHAP", "CHAP_C": "0x1234", "CHAP_R": "0x5678",
	})
	want := map[string]string{"TargetAlias": `a\x1b[2J\u009b\n`, `X-\a`: "1", "AuthMethod": "CHAP"}
	if !maps.Equal(r.Keys, want) {
		t.Errorf("got %q", r.Keys)
	}
}
