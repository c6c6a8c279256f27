// Package inspect describes a LUN and the session that reaches it.
package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// Report holds printable text and no secret. Scripts rely on its JSON form.
type Report struct {
	URL      string `json:"url"`
	Vendor   string `json:"vendor"`
	Product  string `json:"product"`
	Revision string `json:"revision"`
	Identity string `json:"identity"`
	Serial   string `json:"serial"`

	Size       int64   `json:"size"`
	BlockSize  int     `json:"block_size"`
	Blocks     int64   `json:"blocks"`
	PIType     pi.Type `json:"pi_type"` // that the LUN has
	ReadOnly   bool    `json:"read_only"`
	WriteCache bool    `json:"write_cache"`
	Thin       bool    `json:"thin"`
	Limits     Limits  `json:"limits"`

	Portal      string            `json:"portal"`
	Transport   string            `json:"transport"`
	Depth       int               `json:"depth"`
	MaxTransfer int               `json:"max_transfer"`
	Keys        map[string]string `json:"keys"`

	Block *scrub.Block `json:"block,omitempty"`
}

// Limits are those that the LUN states, in blocks, or 0 where it states none.
type Limits struct {
	MaxTransfer        uint32 `json:"max_transfer_blocks"`
	OptimalTransfer    uint32 `json:"optimal_transfer_blocks"`
	OptimalGranularity uint16 `json:"optimal_granularity_blocks"`
	MaxUnmap           uint32 `json:"max_unmap_blocks"`
	MaxUnmapRanges     uint32 `json:"max_unmap_ranges"`
	UnmapGranularity   uint32 `json:"unmap_granularity_blocks"`
	UnmapAlignment     uint32 `json:"unmap_alignment_blocks"`
	MaxWriteSame       uint64 `json:"max_write_same_blocks"`
}

// Describe makes the Report of an open LUN. url must hold no secret.
func Describe(url string, info lun.Info, keys iscsi.Keys) Report {
	r := Report{
		URL: url, Vendor: info.Vendor, Product: info.Product, Revision: info.Revision, Identity: info.Identity, Serial: info.Serial,
		Size: info.Size, BlockSize: info.BlockSize, Blocks: info.Size / int64(info.BlockSize), PIType: info.FormattedPI,
		ReadOnly: info.ReadOnly, WriteCache: info.WriteCache, Thin: info.Provisioning.Thin, Limits: Limits(info.Limits),
		Portal: info.Portal, Transport: info.Transport, Depth: info.Depth, MaxTransfer: info.MaxTransfer,
		Keys: map[string]string{},
	}
	for key, value := range keys {
		// A challenge and its response are enough to guess at the secret.
		if !strings.HasPrefix(key, "CHAP_") {
			r.Keys[printable.Line(key)] = printable.Line(value)
		}
	}
	return r
}

// Rows returns the Report as a table of names and values.
func (r *Report) Rows() [][]any {
	protection := "none"
	if r.PIType != pi.None {
		protection = fmt.Sprint("type ", r.PIType)
	}
	yes := map[bool]string{true: "yes", false: "no"}
	rows := [][]any{
		{"URL", r.URL},
		{"model", strings.Join([]string{r.Vendor, r.Product, r.Revision}, " ")},
		{"identity", cmp.Or(r.Identity, "-")},
		{"serial", cmp.Or(r.Serial, "-")},
		{"size", fmt.Sprintf("%v (%d blocks of %d bytes)", size.Bytes(r.Size), r.Blocks, r.BlockSize)},
		{"PI", protection},
		{"read-only", yes[r.ReadOnly]},
		{"write cache", yes[r.WriteCache]},
		{"thin", yes[r.Thin]},
		{"largest transfer", stated(uint64(r.Limits.MaxTransfer))},
		{"optimal transfer", stated(uint64(r.Limits.OptimalTransfer))},
		{"largest UNMAP", stated(uint64(r.Limits.MaxUnmap))},
		{"UNMAP granularity", stated(uint64(r.Limits.UnmapGranularity))},
		{"largest WRITE SAME", stated(r.Limits.MaxWriteSame)},
		{"portal", r.Portal},
		{"transport", r.Transport},
		{"commands", fmt.Sprintf("%d in flight, of up to %v", r.Depth, size.Bytes(r.MaxTransfer))},
	}
	label := "keys"
	for _, key := range slices.Sorted(maps.Keys(r.Keys)) {
		rows, label = append(rows, []any{label, key + "=" + r.Keys[key]}), ""
	}
	if b := r.Block; b != nil {
		rows = append(rows, []any{"LBA", b.LBA})
		if t := b.Tuple; b.Verdict != scrub.Unreadable {
			rows = append(rows, []any{"tuple", fmt.Sprintf("guard 0x%04x, app_tag 0x%04x, ref_tag 0x%08x", t.Guard, t.AppTag, t.RefTag)})
		}
		rows = append(rows, []any{"verdict", *b})
	}
	return rows
}

func stated(blocks uint64) string {
	switch blocks {
	case 0:
		return "not stated"
	case 1:
		return "1 block"
	}
	return fmt.Sprint(blocks, " blocks")
}
