package stockid

import (
	"testing"
)

// The identities have the forms that each target's source gives them.
func TestOnlyMadeUpIdentitiesAreStock(t *testing.T) {
	for _, tc := range []struct{ vendor, designator, serial, want string }{
		{"IET", "naa.60000000000000000e00000000010001", "beaf11", "tgt"},
		{"IET", "naa.3000000100000001", "beaf11", "tgt"},
		{"IET", "t10.IET     000a0002", "beaf102", "tgt"},
		{"IET", "naa.60000000000000000e00000000010001", "rack7-disk2", ""},
		{"IET", "naa.600000000000000000000000d15c0007", "beaf11", ""},
		{"IET", `t10.IET     \x9e\x10}\x9d7+\xb6\x82k\xd8\x1d5B\xa4\x19\xd6`, "", "IET"},
		{"IET", "t10.IET     rack7-disk2", "", ""},
		{"GOSTOR", "naa.30000000000003e8", "gotgt-1000", "gotgt"},
		{"FreeBSD", "naa.300000007ab35c21", "10000001", "istgt"},
		{"SCST_BIO", "eui.3237636464633731", "27cddc71", "SCST"},
		{"SCST_FIO", "eui.3132333432376364", "123427cddc71", ""},
		{"FREEBSD", "t10.FREEBSD MYDEVID   0", "MYSERIAL   0", "FreeBSD's ctld"},
		{"TrueNAS", "naa.6589cfc0000004d1f5e8a2b7c3d9e0f1", "ac1f6b0a1b2c000", ""},
		{"INTEL", "naa.20000003470cfced", "Malloc0", "SPDK"},
		{"INTEL", "naa.2d520003471b7ac3", "3ca7b1e4-52d0-4a6e-9c11-0f3b7a2", ""},
		{"LIO-ORG", "t10.LIO-ORG", "", "LIO"},
		{"LIO-ORG", "naa.6001405a1b2c3d4e5f60718293a4b5c6", "a1b2c3d4-e5f6-0718-293a-4b5c6d7e8f90", ""},
	} {
		got := ""
		if s := Of(tc.vendor, tc.designator, tc.serial); s != nil {
			got = s.Target
		}
		if got != tc.want {
			t.Errorf("%s with the serial number %q is taken for that of %q, want %q", tc.designator, tc.serial, got, tc.want)
		}
	}
}
