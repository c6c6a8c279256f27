// Package kerneldisk finds a LUN among the disks of the kernel's own iSCSI
// initiator. Two block devices on one LUN have a page cache each, and a file
// system that is mounted through both is destroyed.
package kerneldisk

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Find returns the /dev/sdX of each kernel disk that is the LUN of info, which
// was reached through the named target. sysfs is os.DirFS("/sys").
//
// It reads only what the kernel has cached, so a dead session cannot hang it.
// What it cannot read is a session that is going away, or a machine without any.
func Find(sysfs fs.FS, target string, info lun.Info) (devices []string) {
	disks, _ := fs.Glob(sysfs, "class/iscsi_session/*/device/target*/*:*:*:*/block/*")
	for _, disk := range disks {
		unit := path.Join(disk, "../..")
		var same bool
		if id := identity(sysfs, unit); id != "" && info.Identity != "" {
			same = id == info.Identity
		} else {
			same = inTarget(sysfs, unit, target) && hasAddress(unit, info.Address)
		}
		if same {
			devices = append(devices, "/dev/"+path.Base(disk))
		}
	}
	slices.Sort(devices)
	return devices
}

// identity goes by the page and not by the file wwid, because the kernel ranks
// the designators in another order than lun.Info does.
func identity(sysfs fs.FS, unit string) string {
	page, _ := fs.ReadFile(sysfs, path.Join(unit, "vpd_pg83"))
	id, _ := scsi.ParseDeviceID(page)
	return id.Identity
}

func inTarget(sysfs fs.FS, unit, target string) bool {
	name, _ := fs.ReadFile(sysfs, path.Join(unit, "../../../targetname"))
	return strings.EqualFold(strings.TrimSuffix(string(name), "\n"), target)
}

// hasAddress reads the end of host:channel:target:lun, which for a single-level
// address is its first two bytes as a number.
func hasAddress(unit string, address scsi.LUN) bool {
	const addressShift = 48
	first, err := strconv.ParseUint(unit[strings.LastIndexByte(unit, ':')+1:], 10, 16)
	theirs := scsi.LUN(first) << addressShift
	return err == nil && theirs.String() == address.String() // one number has two addresses
}
