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
}

// Printer writes bad blocks as they are found, and keeps none of them.
type Printer struct {
	out    *bufio.Writer // keeps its first error for Flush
	json   bool
	listed bool
}

// NewPrinter returns a Printer of lines of text, or of one JSON object.
func NewPrinter(w io.Writer, asJSON bool) *Printer {
	p := &Printer{out: bufio.NewWriter(w), json: asJSON}
	if asJSON {
		fmt.Fprint(p.out, "{\n  \"bad_blocks\": [")
	}
	return p
}

// List writes bad blocks.
func (p *Printer) List(bad []Block) error {
	for _, b := range bad {
		if !p.json {
			fmt.Fprintf(p.out, "LBA %d: %v\n", b.LBA, b)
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
	return p.out.Flush()
}

// Finish writes s.
func (p *Printer) Finish(s Summary) error {
	if !p.json {
		fmt.Fprintf(p.out, "checked %d of %d blocks: %d good, %d unprotected, %d bad\n", s.Done, s.Blocks, s.Good, s.Unprotected, s.Bad)
		if s.Recovered > 0 {
			fmt.Fprintf(p.out, "%d passed only when read again; unless they were being written, suspect the path\n", s.Recovered)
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
			text += " (the tuple is all zero, as some targets leave it on blocks that were never written)"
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
	}{LBA: b.LBA, Verdict: b.Verdict, Tuple: new(tuple(b.Tuple))}
	switch b.Verdict {
	case Bad:
		out.Field, out.Expected, out.Actual = b.Field.String(), &b.Expected, &b.Actual
	case Unreadable:
		out.Field, out.Tuple, out.Error = string(Unreadable), nil, b.Err.Error()
	}
	return json.Marshal(out)
}
