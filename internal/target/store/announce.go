package store

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/base/diskimage"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/pi"
)

const convertAdvice = "convert it with qemu-img convert -O raw"

// warnOfFormat only warns, since an initiator may keep such an image on the LUN.
func (l *LUN) warnOfFormat(warnf func(string, ...any)) {
	head := make([]byte, diskimage.HeadLen)
	n, _ := transfer(l.image.Pread, head, 0)
	if name := diskimage.Format(head[:n]); name != "" {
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
		if was = max(was, p.lostEnd()); 0 < was && was < int64(now) {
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
	if had := p.lostEnd(); had > 0 {
		o.Warnf("%s had %v, and has been cut to %v; the data behind that is lost, so restore the image from a backup%s",
			l.path, size.Bytes(had), size.Bytes(p.imageSize), p.lostEndAdvice())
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

// lostEnd returns the bytes that an existing LUN had, if its image is now shorter, or else 0.
func (p *plan) lostEnd() (had int64) {
	if had = p.lastSize; p.piType != pi.None && p.growthLen == absent {
		had = p.tuplesSize / pi.TupleLen * int64(p.blockSize)
	}
	if p.metaLen == absent || had <= p.imageSize {
		return 0
	}
	return had
}

func (p *plan) lostEndAdvice() string {
	if p.piType == pi.None {
		return ""
	}
	return fmt.Sprintf(", or give it its old size and let scrub --repair-from mend it; if the cut was meant, run truncate -s %d %s",
		tupleOffset(uint64(p.imageSize/int64(p.blockSize))), p.base+tuplesSuffix)
}
