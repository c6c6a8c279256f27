// Package diskimage recognises the formats in which virtual machines keep their disks.
package diskimage

import "bytes"

// HeadLen is how many bytes Format needs.
const HeadLen = 512

// signatures tell the files that hold a disk but are not its raw blocks.
var signatures = []struct {
	format string
	offset int
	magic  string
}{
	{"qcow2", 0, "QFI\xfb"},
	{"QED", 0, "QED\x00"},
	{"VMDK", 0, "KDMV"},
	{"VMDK", 0, "# Disk DescriptorFile"},
	{"VHDX", 0, "vhdxfile"},
	{"VHD", 0, "conectix"},
	{"VDI", 64, "\x7f\x10\xda\xbe"},
	{"Parallels", 0, "WithoutFreeSpace"},
	{"Parallels", 0, "WithouFreSpacExt"},
}

// Format names the format of an image that starts with head, unless it looks raw.
func Format(head []byte) string {
	for _, s := range signatures {
		if bytes.HasPrefix(head[min(s.offset, len(head)):], []byte(s.magic)) {
			return s.format
		}
	}
	return ""
}
