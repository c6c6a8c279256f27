package kerneldisk

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestALUNIsKnownByItsDesignatorOrElseByItsTargetAndNumber(t *testing.T) {
	// One NAA designator of 8 bytes (SPC-4, 7.8.6.6).
	page := func(last byte) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte{0, 0x83, 0, 12, 1, 3, 0, 8, 0x50, 1, 2, 3, 4, 5, 6, last}}
	}
	const one, two = "class/iscsi_session/session1/", "class/iscsi_session/session12/"
	sysfs := fstest.MapFS{
		one + "targetname":                                   {Data: []byte("iqn.a:One\n")},
		one + "device/target2:0:0/2:0:0:0/vpd_pg83":          page(7),
		one + "device/target2:0:0/2:0:0:0/block/sdb/dev":     {},
		one + "device/target2:0:0/2:0:0:1/vpd_pg83":          page(8),
		one + "device/target2:0:0/2:0:0:1/block/sdc/dev":     {},
		one + "device/target2:0:0/2:0:0:2/vpd_pg83":          page(9), // no disk driver has it
		one + "device/target2:0:0/2:0:0:16640/block/sde/dev": {},
		two + "targetname":                                   {Data: []byte("iqn.a:two\n")},
		two + "device/target3:0:0/3:0:0:5/vpd_pg83":          page(7),
		two + "device/target3:0:0/3:0:0:5/block/sdd/dev":     {},
	}
	for _, tc := range []struct {
		name, target string
		info         lun.Info
		want         string
	}{
		{"through any target", "iqn.a:three", lun.Info{Identity: "naa.5001020304050607"}, "/dev/sdb /dev/sdd"},
		{"another volume at the same number", "iqn.a:one", lun.Info{Identity: "naa.50010203040506ff"}, ""},
		{"not as a disk", "iqn.a:one", lun.Info{Identity: "naa.5001020304050609", Address: 2 << 48}, ""},
		{"we have no designator", "iqn.a:one", lun.Info{Address: 1 << 48}, "/dev/sdc"},
		{"a small flat address", "iqn.a:one", lun.Info{Address: 0x4001 << 48}, "/dev/sdc"},
		{"the kernel has no designator", "iqn.a:one", lun.Info{Identity: "t10.x", Address: 0x4100 << 48}, "/dev/sde"},
		{"no designator and another target", "iqn.a:two", lun.Info{Address: 1 << 48}, ""},
	} {
		if got := strings.Join(Find(sysfs, tc.target, tc.info), " "); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
	if got := Find(fstest.MapFS{}, "iqn.a:one", lun.Info{}); got != nil {
		t.Errorf("without the kernel's initiator: got %q", got)
	}
}
