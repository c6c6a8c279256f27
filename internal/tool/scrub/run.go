package scrub

import (
	"fmt"

	"github.com/iserctl/iserctl/pi"
)

// run is neighbouring bad blocks that share a line of text.
type run struct {
	first  Block
	blocks uint64
	fields pi.Field // that are wrong in any of them
	tuples bool     // some tuple is not all zero
}

func (r *run) end() uint64 { return r.first.LBA + r.blocks }

func (r *run) takes(b Block) bool {
	return b.LBA == r.end() && b.Verdict == r.first.Verdict && b.Repair == r.first.Repair
}

func (r *run) add(b Block) {
	if r.blocks == 0 {
		r.first = b
	}
	r.blocks++
	r.fields |= b.Field
	r.tuples = r.tuples || b.Tuple != pi.Tuple{}
}

func (r *run) line(blockSize int) string {
	text := fmt.Sprintf("LBA %d: %v", r.first.LBA, r.first)
	if r.blocks > 1 {
		text = fmt.Sprintf("LBA %d-%d: %s in %d blocks", r.first.LBA, r.end()-1, r.fault(), r.blocks)
		if r.first.Verdict == Unreadable {
			text += ": " + r.first.Err.Error()
		} else if !r.tuples {
			text += zeroTupleNote
		}
	}
	text += fmt.Sprintf("; %d bytes at offset %d", r.blocks*uint64(blockSize), r.first.LBA*uint64(blockSize))
	if r.first.Repair != "" {
		text += "; " + outcomeWords[r.first.Repair]
	}
	return text
}

func (r *run) fault() string {
	switch {
	case r.first.Verdict == Unreadable:
		return string(Unreadable)
	case r.fields == r.first.Field:
		return "bad " + r.fields.String()
	}
	return "bad guard or ref_tag" // a scrub checks no other field
}
