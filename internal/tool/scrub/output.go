package scrub

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/iserctl/iserctl/pi"
)

// Summary ends the output of a scrub. Scripts rely on its JSON form.
type Summary struct {
	URL       string  `json:"url"`
	PIType    pi.Type `json:"pi_type"`
	BlockSize int     `json:"block_size"`
	FirstLBA  uint64  `json:"first_lba"`
	Blocks    uint64  `json:"blocks"` // in the range
	Totals
	Complete bool `json:"complete"`
	// Repair is nil unless one was asked for.
	Repair *RepairTotals `json:"repair,omitempty"`
}

// Left returns how many bad blocks the LUN still has.
func (s *Summary) Left() uint64 {
	if s.Repair == nil {
		return s.Bad
	}
	return s.Bad - s.Repair.Mended - s.Repair.Rewritten
}

// Printer writes bad blocks as they are found, and keeps none of them.
type Printer struct {
	out    *bufio.Writer // keeps its first error for Flush
	json   bool
	listed bool

	blockSize int
	run       run // of the text, as long as it may grow
}

// NewPrinter returns a Printer of lines of text, or of one JSON object.
func NewPrinter(w io.Writer, blockSize int, asJSON bool) *Printer {
	p := &Printer{out: bufio.NewWriter(w), json: asJSON, blockSize: blockSize}
	if asJSON {
		fmt.Fprint(p.out, "{\n  \"bad_blocks\": [")
	}
	return p
}

// endRun writes the line of the bad blocks that have gathered.
func (p *Printer) endRun() {
	if p.run.blocks > 0 {
		fmt.Fprintln(p.out, p.run.line(p.blockSize))
		p.run = run{}
	}
}

// Waiting reports whether List has a line that it has not written yet.
func (p *Printer) Waiting() bool { return p.run.blocks > 0 }

// List writes the bad blocks that a scrub has found on its way to the LBA next.
func (p *Printer) List(bad []Block, next uint64) error {
	for _, b := range bad {
		if !p.json {
			if !p.run.takes(b) {
				p.endRun()
			}
			p.run.add(b)
			continue
		}
		text, err := json.Marshal(b)
		if err != nil {
			return err
		}
		if p.listed {
			fmt.Fprint(p.out, ",")
		}
		fmt.Fprintf(p.out, "\n    %s", text)
		p.listed = true
	}
	if p.run.end() != next {
		p.endRun()
	}
	return p.out.Flush()
}

// Finish writes s.
func (p *Printer) Finish(s Summary) error {
	if !p.json {
		p.endRun()
		fmt.Fprintf(p.out, "checked %d of %d blocks: %d good, %d unprotected, %d bad\n", s.Done, s.Blocks, s.Good, s.Unprotected, s.Bad)
		if s.Recovered > 0 {
			fmt.Fprintf(p.out, "%d passed only when read again; unless they were being written, suspect the path\n", s.Recovered)
		}
		if s.Repair != nil {
			s.Repair.print(p.out, s.Bad, s.Left())
		}
		return p.out.Flush()
	}
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	if p.listed {
		fmt.Fprint(p.out, "\n  ")
	}
	fmt.Fprintf(p.out, "],%s\n", text[len("{"):])
	return p.out.Flush()
}

const zeroTupleNote = " (the tuple is all zero, as some targets leave it on blocks that were never written)"

// String gives the verdict in words.
func (b Block) String() string {
	switch b.Verdict {
	case Unprotected:
		return "unprotected: the tuple turns the checks off, as after a discard or before the first write"
	case Unreadable:
		return "unreadable: " + b.Err.Error()
	case Bad:
		digits := 4
		if b.Field == pi.FieldRefTag {
			digits = 8
		}
		text := fmt.Sprintf("bad %v: expected 0x%0*x, actual 0x%0*x", b.Field, digits, b.Expected, digits, b.Actual)
		if b.Tuple == (pi.Tuple{}) {
			text += zeroTupleNote
		}
		return text
	}
	return string(b.Verdict)
}

// MarshalJSON gives the form that scripts rely on. Every block that is not well has a field.
func (b Block) MarshalJSON() ([]byte, error) {
	type tuple struct {
		Guard  uint16 `json:"guard"`
		AppTag uint16 `json:"app_tag"`
		RefTag uint32 `json:"ref_tag"`
	}
	out := struct {
		LBA      uint64  `json:"lba"`
		Verdict  Verdict `json:"verdict"`
		Field    string  `json:"field,omitempty"`
		Expected *uint32 `json:"expected,omitempty"`
		Actual   *uint32 `json:"actual,omitempty"`
		Tuple    *tuple  `json:"tuple,omitempty"`
		Error    string  `json:"error,omitempty"`
		Repair   Outcome `json:"repair,omitempty"`
	}{LBA: b.LBA, Repair: b.Repair, Verdict: b.Verdict, Tuple: new(tuple(b.Tuple))}
	switch b.Verdict {
	case Bad:
		out.Field, out.Expected, out.Actual = b.Field.String(), &b.Expected, &b.Actual
	case Unreadable:
		out.Field, out.Tuple, out.Error = string(Unreadable), nil, b.Err.Error()
	}
	return json.Marshal(out)
}
