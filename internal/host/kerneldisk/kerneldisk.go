// Package kerneldisk finds a LUN among the disks of the kernel's own iSCSI
// initiator. Two block devices on one LUN have a page cache each, and a file
// system that is mounted through both is destroyed.
package kerneldisk

import (
	"io/fs"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/stockid"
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
			same = id == info.Identity && !onlyAlike(sysfs, disk, target, info)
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

// onlyAlike reports whether a disk with the LUN's designator is another installation's.
// That takes proof, since a wrong refusal costs less than a second device.
func onlyAlike(sysfs fs.FS, disk, target string, info lun.Info) bool {
	scheme := stockid.Of(info.Vendor, info.Identity, info.Serial)
	if scheme == nil {
		return false
	}
	session := path.Join(disk, "../../../../..")
	if name := read(sysfs, session, "targetname"); scheme.PerTarget && name != "" && !strings.EqualFold(name, target) {
		return true
	}
	// At the same portal, another size only means that the kernel has not heard of a resize.
	const sector = 512
	size, portal := read(sysfs, disk, "size"), portalOf(sysfs, session)
	ours := info.Portal[:strings.IndexAny(info.Portal+"/", "/?")] // a path's name may go on after its portal
	return size != "" && size != "0" && size != strconv.FormatInt(info.Size/sector, 10) && portal != "" && portal != ours
}

func portalOf(sysfs fs.FS, session string) string {
	connections, _ := fs.Glob(sysfs, path.Join(session, "device/connection*/iscsi_connection/*"))
	if connections == nil {
		return ""
	}
	return net.JoinHostPort(read(sysfs, connections[0], "persistent_address"), read(sysfs, connections[0], "persistent_port"))
}

func read(sysfs fs.FS, dir, attribute string) string {
	text, _ := fs.ReadFile(sysfs, path.Join(dir, attribute))
	return strings.TrimSuffix(string(text), "\n")
}

func inTarget(sysfs fs.FS, unit, target string) bool {
	return strings.EqualFold(read(sysfs, unit, "../../../targetname"), target)
}

// hasAddress reads the end of host:channel:target:lun, which for a single-level
// address is its first two bytes as a number.
func hasAddress(unit string, address scsi.LUN) bool {
	const addressShift = 48
	first, err := strconv.ParseUint(unit[strings.LastIndexByte(unit, ':')+1:], 10, 16)
	theirs := scsi.LUN(first) << addressShift
	return err == nil && theirs.String() == address.String() // one number has two addresses
}
