// Package udev gives a disk the events, the properties and the names under /dev/disk
// that the kernel's initiator would give it. packaging/udev has the rules that make the links.
package udev

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// maxName leaves room for a partition's suffix, and for udev's own: it makes a
// link under a longer name first, and keeps the whole path in one file name.
const maxName = 180

// A LUN is what a disk's names are made of.
type LUN struct {
	Portal, Target string
	Number         int
	AdapterPath    string // may be empty
	// These are as lun.Info has them.
	Identity, Serial, Vendor, Product, Revision string
}

// Names are a disk's links, without their folders. Each is safe in a file name
// and in a udev property. Only Path is always set.
type Names struct {
	Path, ID, WWN string
	AdapterPath   string // Path, behind the place of the adapter

	lun LUN
}

// NamesOf returns those of a LUN.
func NamesOf(l LUN) Names {
	host, port, _ := net.SplitHostPort(l.Portal)
	path := fmt.Sprintf("ip-%s:%s-iscsi-%s-lun-%s", host, port, l.Target, lunName(l.Number))
	n := Names{Path: fileName(path), lun: l}
	if l.AdapterPath != "" {
		n.AdapterPath = fileName(l.AdapterPath + "-" + path)
	}
	// The digit after "scsi-" is the designator's type.
	switch kind, value, _ := strings.Cut(l.Identity, "."); {
	case l.Identity == "":
	case kind == "naa":
		n.ID, n.WWN = fileName("scsi-3"+value), fileName("wwn-0x"+value)
	case kind == "eui":
		n.ID = fileName("scsi-2" + value)
	case kind == "t10":
		n.ID = fileName("scsi-1" + strings.Join(strings.Fields(value), "_"))
	default:
		n.ID = fileName("iserctl-" + l.Identity)
	}
	return n
}

func lunName(number int) string {
	const flat = 0x4000
	switch {
	case number < 256:
		return fmt.Sprint(number)
	case number < flat:
		number |= flat
	}
	return fmt.Sprintf("0x%04x000000000000", number)
}

// fileName escapes as udev does, and keeps names that are too long apart by a hash.
func fileName(text string) string {
	var name strings.Builder
	sum := sha256.Sum256([]byte(text))
	cut := 0
	for _, c := range []byte(text) {
		if name.Len() <= maxName-len("-0123456789abcdef") {
			cut = name.Len()
		}
		if isPlain(c) {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, `\x%02x`, c)
		}
	}
	if name.Len() > maxName {
		return fmt.Sprintf("%s-%x", name.String()[:cut], sum[:8])
	}
	return name.String()
}

// isPlain reports whether udev leaves c alone in the name of a link.
func isPlain(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' || strings.IndexByte("#+-.:=@_", c) >= 0
}

// LinksTo returns those of n's links that lead to device now.
func (n Names) LinksTo(device string) (links []string) {
	for _, link := range []string{"by-id/" + n.WWN, "by-id/" + n.ID, "by-path/" + n.Path, "by-path/" + n.AdapterPath} {
		link = "/dev/disk/" + link
		if to, err := os.Readlink(link); err == nil && filepath.Base(to) == filepath.Base(device) {
			links = append(links, link)
		}
	}
	return links
}
