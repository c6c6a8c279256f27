package store

import (
	"bytes"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/pi"
)

const (
	headLen       = 512 // holds every signature
	convertAdvice = "convert it with qemu-img convert -O raw"
)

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

// imageFormat names the format of an image that starts with head, unless it looks raw.
func imageFormat(head []byte) string {
	for _, s := range signatures {
		if bytes.HasPrefix(head[min(s.offset, len(head)):], []byte(s.magic)) {
			return s.format
		}
	}
	return ""
}

// warnOfFormat only warns, since an initiator may keep such an image on the LUN.
func (l *LUN) warnOfFormat(warnf func(string, ...any)) {
	head := make([]byte, headLen)
	n, _ := transfer(l.image.Pread, head, 0)
	if name := imageFormat(head[:n]); name != "" {
		warnf("%s looks like a %s image, but is served as raw blocks: initiators see its header and not the disk inside, "+
			"and their writes can ruin it; %s", l.path, name, convertAdvice)
	}
}

// announce says what Open has made of the files that p found.
func (l *LUN) announce(p plan, o Options) {
	now := size.Bytes(l.offset(l.Blocks()))
	switch was := p.servedSize(); {
	case p.imageSize == 0:
		o.Logf("created %s, a blank disk of %v", l.path, now)
	case p.metaLen != absent:
		if 0 < was && was < int64(now) {
			o.Logf("grown from %v to %v", size.Bytes(was), now)
		}
	case l.piType == pi.None:
		o.Logf("adopted %s, %v without PI; --protect adds it", l.path, now)
	case p.tuplesSize != absent:
		o.Logf("adopted %s, %v, with the tuples in %s%s", l.path, now, l.base, tuplesSuffix)
	case o.Protect:
		o.Logf("adopted %s, %v; none of its %d blocks is protected yet", l.path, now, l.Blocks())
	default:
		o.Warnf("adopted %s, %v; none of its %d blocks is protected until it is written, or --protect makes its tuple",
			l.path, now, l.Blocks())
	}
	if n, _ := fileSize(l.fs, l.base+protectingSuffix); n != absent && !o.Protect {
		o.Warnf("some blocks are still unprotected, because --protect did not finish; give it again to resume")
	}
}

// servedSize returns the bytes that an existing LUN had when it was last served, or 0.
func (p *plan) servedSize() int64 {
	ready := int64(p.ready) * int64(p.blockSize)
	if p.piType == pi.None && p.lastSize > 0 { // there are no tuples to tell
		return min(ready, p.lastSize)
	}
	return ready
}
