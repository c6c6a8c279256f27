package vfs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// sysfs is the folder in which the kernel describes a block device.
type sysfs string

func sysfsOf(number uint64) sysfs {
	link := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))
	dir, _ := filepath.EvalSymlinks(link)
	return sysfs(cmp.Or(dir, link))
}

func (s sysfs) read(name string) string {
	b, _ := os.ReadFile(filepath.Join(string(s), name))
	return strings.Trim(string(b), " \n\x00")
}

// disk returns the whole of which s may be a partition.
func (s sysfs) disk() sysfs {
	if s.read("partition") == "" {
		return s
	}
	return sysfs(filepath.Dir(string(s)))
}

// identifiers are the attributes that name a device for good, the best first. They
// become the names of stored files, so neither they nor their order may change.
var identifiers = []struct{ kind, attribute string }{
	{"dm", "dm/uuid"},
	{"dm-name", "dm/name"},
	{"md", "md/uuid"},
	{"wwid", "wwid"},        // NVMe
	{"wwid", "device/wwid"}, // SCSI and ATA
	{"serial", "serial"},    // virtio
	{"cid", "device/cid"},   // MMC
}

func (s sysfs) id() string {
	if disk := s.disk(); disk != s {
		if id := disk.id(); id != "" {
			return id + " from sector " + s.read("start")
		}
		return ""
	}
	if file := s.read("loop/backing_file"); file != "" {
		return "loop " + file + " at " + s.read("loop/offset")
	}
	for _, source := range identifiers {
		if value := s.read(source.attribute); strings.Trim(value, "0-") != "" { // md has zeros for none
			return source.kind + " " + value
		}
	}
	return ""
}

// identity is Identify for a device. Its cache ends when the kernel gives it a new
// sequence number, as it does for a disk that is plugged in again.
func (s sysfs) identity() Identity {
	id := Identity{Mount: s.disk().read("diskseq")}
	if file := s.disk().read("loop/backing_file"); file != "" {
		id.File = OS.Identify(file).File
	}
	return id
}

const unknownUser = "it is being served already, or is swap, or is mounted in a container, or another program has claimed it; end that first"

// user says who keeps an exclusive open from the device, and how to end that.
func (s sysfs) user() string {
	parts, _ := filepath.Glob(filepath.Join(string(s), "*", "partition"))
	family := []sysfs{s}
	for _, part := range parts {
		family = append(family, sysfs(filepath.Dir(part)))
	}
	if s.disk() != s {
		family = append(family, s.disk())
	}
	mounts, _ := mountinfo.GetMounts(nil)
	for _, member := range family {
		who := "it"
		if member != s {
			who = filepath.Base(string(member))
		}
		for _, m := range mounts {
			var source unix.Stat_t // btrfs has device numbers of its own
			if fmt.Sprintf("%d:%d", m.Major, m.Minor) == member.read("dev") ||
				m.FSType == "btrfs" && unix.Stat(m.Source, &source) == nil && sysfsOf(source.Rdev) == member {
				return fmt.Sprintf("%s is mounted on %s; unmount it first", who, m.Mountpoint)
			}
		}
		if holders, _ := filepath.Glob(filepath.Join(string(member), "holders", "*")); len(holders) > 0 {
			return fmt.Sprintf("%s is held by %s; deactivate that first", who, cmp.Or(sysfs(holders[0]).read("dm/name"), filepath.Base(holders[0])))
		}
	}
	return unknownUser
}
