package udev

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	portal = "192.0.2.7:3260"
	target = "iqn.2003-01.com.example:a"
	path   = "ip-192.0.2.7:3260-iscsi-iqn.2003-01.com.example:a-lun-"
)

func TestNamesAreThoseOfTheKernelsInitiator(t *testing.T) {
	for _, tc := range []struct {
		lun                     int
		identity, path, id, wwn string
	}{
		{0, "naa.6001405ab", path + "0", "scsi-36001405ab", "wwn-0x6001405ab"},
		{255, "eui.0011223344556677", path + "255", "scsi-20011223344556677", ""},
		{256, "t10.IET     00010001", path + "0x4100000000000000", "scsi-1IET_00010001", ""},
		{16640, "iqn.2003-01.com.example:a,L,0x1", path + "0x4100000000000000", `iserctl-iqn.2003-01.com.example:a\x2cL\x2c0x1`, ""},
		{1, "", path + "1", "", ""},
	} {
		l := LUN{Portal: portal, Target: target, Number: tc.lun, Identity: tc.identity}
		if got, want := NamesOf(l), (Names{Path: tc.path, ID: tc.id, WWN: tc.wwn, lun: l}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

// The guest compares the usual LUN with scsi_id itself. These are the kinds that no target there has.
func TestPropertiesAreThoseOfASCSIDisk(t *testing.T) {
	for _, tc := range []struct {
		lun           LUN
		want, without string
	}{
		{LUN{Identity: "naa.5000c500a1b2c3d4"}, "ID_SERIAL=35000c500a1b2c3d4 ID_WWN=0x5000c500a1b2c3d4 ID_WWN_WITH_EXTENSION=0x5000c500a1b2c3d4", "VENDOR"},
		{LUN{Identity: "eui.0011223344556677"}, "ID_SERIAL=20011223344556677 ID_SERIAL_SHORT=0011223344556677", "WWN"},
		{LUN{Identity: "t10.IET     0001/1"}, "ID_SERIAL=1IET_0001_1 ID_SERIAL_SHORT=IET_0001_1", "WWN"},
		{LUN{Vendor: "ACME", Product: "Big  disk", Serial: "77"}, "ID_SERIAL=SACME_Big_disk_77 ID_SERIAL_SHORT=77 ID_SCSI_SERIAL=77", "WWN"},
		{LUN{Vendor: `a\x0ab\x5c\xff`}, `ID_VENDOR=a_b__ ID_VENDOR_ENC=a\x0ab\x5c\xff\x20\x20\x20`, "SERIAL"},
		{LUN{AdapterPath: "pci-0000:3b:00.0"}, "ISERCTL_PATH=" + path + "0 ISERCTL_ADAPTER_PATH=pci-0000:3b:00.0-" + path + "0 ID_PATH=pci-0000:3b:00.0-" + path +
			"0 ID_PATH_TAG=pci-0000_3b_00_0-ip-192_0_2_7_3260-iscsi-iqn_2003-01_com_example_a-lun-0", "MODEL"},
	} {
		tc.lun.Portal, tc.lun.Target = portal, target
		got := NamesOf(tc.lun).Properties()
		for want := range strings.FieldsSeq(tc.want) {
			if !slices.Contains(strings.Fields(got), want) {
				t.Errorf("%+v lacks %s:\n%s", tc.lun, want, got)
			}
		}
		if strings.Contains(got, tc.without) {
			t.Errorf("%+v has a %s:\n%s", tc.lun, tc.without, got)
		}
	}
}

func TestAnyTextStaysOneSafeNameOfItsOwn(t *testing.T) {
	safe := regexp.MustCompile(`^(ISERCTL_[A-Z_]+=[a-z][\w#+.:=@\\-]{1,179}\n){1,4}(ID_[A-Z_]+=([\w#+.:=@-]|\\x[0-9a-f]{2})+\n)+$`)
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[./%'"$ \n]{1,220}`), rapid.StringMatching(`(\\x[02f][0a27]|\\|x|ID_X=)+`))
	rapid.Check(t, func(t *rapid.T) {
		l := LUN{
			Portal: "[fe80::1%eth0]:3260", Target: text.Draw(t, "target"), AdapterPath: rapid.SampledFrom([]string{"", "pci-0"}).Draw(t, "adapter"),
			Identity: rapid.SampledFrom([]string{"", "naa.", "t10."}).Draw(t, "kind") + text.Draw(t, "identity"),
			Serial:   text.Draw(t, "serial"), Vendor: text.Draw(t, "vendor"), Product: text.Draw(t, "product"), Revision: text.Draw(t, "revision"),
		}
		names := NamesOf(l)
		if got := names.Properties(); !safe.MatchString(got) || strings.Contains(got, `\\`) || strings.Contains(got, "\nID_X=") {
			t.Fatalf("got %q", got)
		}
		if l.Number++; NamesOf(l).Path == names.Path {
			t.Fatalf("two LUNs are %s", names.Path)
		}
	})
}

func TestAdapterPathIsThatOfPathID(t *testing.T) {
	// Each device is its bus, an @ and its name. Some have no bus.
	for devices, want := range map[string]string{
		"@pci0000:3a/pci@0000:3a:00.0/pci@0000:3b:00.1":                                "pci-0000:3b:00.1",
		"@pci0000:00/pci@0000:00:02.0/auxiliary@mlx5_core.sf.2":                        "pci-0000:00:02.0",
		"@platform/platform@soc/platform@10000.pcie/@pci0000:00/pci@0000:01:00.0":      "platform-10000.pcie-pci-0000:01:00.0",
		"acpi@LNXSYSTM:00/acpi@VMBUS:01/vmbus@0-1/@pci0101:00/pci@0101:00:00.0/@inner": "acpi-VMBUS:01-pci-0101:00:00.0",
		"@virtual/net@eth0": "",
	} {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		sysfs := t.TempDir()
		dir := filepath.Join(sysfs, "devices")
		for device := range strings.SplitSeq(devices, "/") {
			bus, name, _ := strings.Cut(device, "@")
			dir = filepath.Join(dir, name)
			check(os.MkdirAll(dir, 0o700))
			if bus != "" {
				check(os.Symlink("../bus/"+bus, filepath.Join(dir, "subsystem")))
			}
		}
		class := filepath.Join(sysfs, "class/infiniband/mlx5_0")
		check(os.MkdirAll(class, 0o700))
		check(os.Symlink(dir, filepath.Join(class, "device")))
		if got := AdapterPath(sysfs, "mlx5_0"); got != want {
			t.Errorf("%s gives %q, want %q", devices, got, want)
		}
		if got := AdapterPath(sysfs, "rxe0"); got != "" {
			t.Errorf("a device without a parent gives %q", got)
		}
	}
}
