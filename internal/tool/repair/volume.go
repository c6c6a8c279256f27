package repair

import (
	"strings"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Volume is what tells whether two URLs lead to the same blocks.
type Volume struct {
	url              connect.URL
	identity, serial string
	// stock says that other installations may have the same identity.
	stock *stockid.Scheme
}

// VolumeOf returns that of an open LUN.
func VolumeOf(u connect.URL, info lun.Info) Volume {
	return Volume{u, info.Identity, info.Serial, stockid.Of(info.Vendor, info.Identity, info.Serial)}
}

// VolumeIn returns that of an attachment.
func VolumeIn(s *record.Status) Volume {
	u, _ := option.ParseURL(s.URL) // without one, it is no volume's
	return Volume{url: u, identity: s.Identity, serial: s.Serial}
}

func (v Volume) isUnique() bool { return v.identity != "" && v.stock == nil }

// is reports whether other is v for sure.
func (v Volume) is(other Volume) bool {
	return v.identity == other.identity && v.serial == other.serial && (v.isUnique() || v.url.Key() == other.url.Key())
}

// mayBe errs towards yes, as whoever is about to write must.
func (v Volume) mayBe(other Volume) bool {
	onlyByName := v.identity == "" || v.stock != nil && v.stock.PerTarget
	return v.identity == other.identity && v.serial == other.serial && (!onlyByName || v.hasNameOf(other))
}

// hasNameOf reports whether the URLs have the same target and LUN, on whatever portal.
func (v Volume) hasNameOf(other Volume) bool {
	return strings.EqualFold(v.url.Target, other.url.Target) && v.url.LUN == other.url.LUN
}
