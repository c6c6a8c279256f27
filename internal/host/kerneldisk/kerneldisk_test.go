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

func TestAStockIdentityIsAnotherVolumeOnlyWithProof(t *testing.T) {
	const session = "class/iscsi_session/session1/"
	const connection = session + "device/connection1:0/iscsi_connection/connection1:0/"
	sysfs := fstest.MapFS{
		session + "targetname":                                {Data: []byte("iqn.a:one\n")},
		connection + "persistent_address":                     {Data: []byte("192.0.2.1\n")},
		connection + "persistent_port":                        {Data: []byte("3260\n")},
		session + "device/target2:0:0/2:0:0:1/vpd_pg83":       {Data: []byte{0, 0x83, 0, 12, 1, 3, 0, 8, 0x30, 0, 0, 1, 0, 0, 0, 1}},
		session + "device/target2:0:0/2:0:0:1/block/sdb/size": {Data: []byte("2048\n")},
	}
	for _, tc := range []struct {
		name, target, portal, serial string
		size                         int64
		held                         bool
	}{
		{"perhaps another portal of the server", "iqn.a:one", "192.0.2.2:3260", "beaf11", 1 << 20, true},
		{"resized", "iqn.a:one", "192.0.2.1:3260", "beaf11", 2 << 20, true},
		{"another size elsewhere", "iqn.a:one", "192.0.2.2:3260", "beaf11", 2 << 20, false},
		{"another target", "iqn.a:two", "192.0.2.2:3260", "beaf11", 1 << 20, false},
		{"no stock identity", "iqn.a:two", "192.0.2.2:3260", "its own", 2 << 20, true},
	} {
		info := lun.Info{Identity: "naa.3000000100000001", Serial: tc.serial, Size: tc.size, Portal: tc.portal}
		if got := Find(sysfs, tc.target, info); (got != nil) != tc.held {
			t.Errorf("%s: got %q", tc.name, got)
		}
	}
}
