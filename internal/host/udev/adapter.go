package udev

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// AdapterPath returns what udev's path_id puts before the by-path name of a disk on
// an RDMA device, such as "pci-0000:3b:00.0". ib_iser hangs its disks below the
// device's parent. A soft device has none, and then the result is empty.
func AdapterPath(sysfs, device string) string {
	if device == "" {
		return ""
	}
	dir, err := filepath.EvalSymlinks(filepath.Join(sysfs, "class/infiniband", device, "device"))
	if err != nil {
		return ""
	}
	var parts []string
	// Of several devices in a row on one bus, such as an adapter and its bridges, only the innermost counts.
	for inner := ""; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		link, _ := os.Readlink(filepath.Join(dir, "subsystem"))
		bus := filepath.Base(link)
		if bus != inner && slices.Contains([]string{"pci", "platform", "acpi", "xen"}, bus) {
			parts = slices.Insert(parts, 0, bus, filepath.Base(dir))
		}
		inner = bus
	}
	return strings.Join(parts, "-")
}
