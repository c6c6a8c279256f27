package udev

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNamesAreThoseOfTheKernelsInitiator(t *testing.T) {
	const path = "ip-192.0.2.7:3260-iscsi-iqn.2003-01.com.example:a-lun-"
	for _, tc := range []struct {
		lun      int
		identity string
		want     Names
	}{
		{0, "naa.6001405ab", Names{path + "0", "scsi-36001405ab", "wwn-0x6001405ab"}},
		{255, "eui.0011223344556677", Names{path + "255", "scsi-20011223344556677", ""}},
		{256, "t10.IET     00010001", Names{path + "0x4100000000000000", "scsi-1IET_00010001", ""}},
		{16640, "iqn.2003-01.com.example:a,L,0x1", Names{path + "0x4100000000000000", `iserctl-iqn.2003-01.com.example:a\x2cL\x2c0x1`, ""}},
		{1, "", Names{Path: path + "1"}},
	} {
		if got := NamesOf("192.0.2.7:3260", "iqn.2003-01.com.example:a", tc.lun, tc.identity); got != tc.want {
			t.Errorf("got %+v, want %+v", got, tc.want)
		}
	}
}

func TestAnyTextStaysOneSafeNameOfItsOwn(t *testing.T) {
	safe := regexp.MustCompile(`^(ISERCTL_[A-Z]+=([a-z][\w#+.:=@\\-]{1,179})?\n){3}$`)
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[./%'"$ \n]{1,220}`))
	rapid.Check(t, func(t *rapid.T) {
		portal, target := "[fe80::1%eth0]:3260", text.Draw(t, "target")
		identity := rapid.SampledFrom([]string{"", "naa.", "t10."}).Draw(t, "kind") + text.Draw(t, "identity")
		names := NamesOf(portal, target, 0, identity)
		if !safe.MatchString(names.Properties()) || strings.Contains(names.Properties(), `\\`) {
			t.Fatalf("got %q", names.Properties())
		}
		if NamesOf(portal, target, 1, identity).Path == names.Path {
			t.Fatalf("two LUNs are %s", names.Path)
		}
	})
}
