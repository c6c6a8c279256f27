package repair

import (
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Volume is what tells whether two URLs lead to the same blocks.
type Volume struct {
	paths                    []connect.URL // at least one
	vendor, identity, serial string
	// stock says that other installations may have the same identity.
	stock *stockid.Scheme
}

// VolumeOf returns that of an open LUN.
func VolumeOf(u connect.URL, info lun.Info) Volume {
	return Volume{[]connect.URL{u}, info.Vendor, info.Identity, info.Serial, stockid.Of(info.Vendor, info.Identity, info.Serial)}
}

// VolumeIn returns that of an attachment.
func VolumeIn(s *record.Status) Volume {
	u, _ := option.ParseURL(s.URL) // without one, it is no volume's
	return Volume{paths: []connect.URL{u}, vendor: s.Vendor, identity: s.Identity, serial: s.Serial}
}

// through returns v with all of its paths, if they are known.
func (v Volume) through(paths []connect.URL) Volume {
	if paths != nil {
		v.paths = paths
	}
	return v
}

func (v Volume) hasIdentityOf(other Volume) bool {
	return stockid.OneVolume(v.vendor, v.identity, v.serial, other.identity, other.serial)
}

func (v Volume) isUnique() bool { return v.identity != "" && v.stock == nil }

// is reports whether other is v for sure.
func (v Volume) is(other Volume) bool {
	return v.hasIdentityOf(other) && (v.isUnique() || v.paths[0].Key() == other.paths[0].Key())
}

// mayBe errs towards yes, as whoever is about to write must.
func (v Volume) mayBe(other Volume) bool {
	onlyByName := v.identity == "" || v.stock != nil && v.stock.PerTarget
	return v.hasIdentityOf(other) && (!onlyByName || v.hasNameOf(other))
}

// hasNameOf reports whether two of their URLs have the same target and LUN, on whatever portal.
func (v Volume) hasNameOf(other Volume) bool {
	return slices.ContainsFunc(v.paths, func(a connect.URL) bool {
		return slices.ContainsFunc(other.paths, func(b connect.URL) bool { return strings.EqualFold(a.Target, b.Target) && a.LUN == b.LUN })
	})
}
