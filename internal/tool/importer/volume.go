package importer

import (
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// is reports whether the LUN at u is known to be a's volume.
func (a *attachment) is(u connect.URL, info lun.Info) bool {
	// Controllers may differ in a volume's serial number, but one portal does not.
	if serial, seen := a.serials[u.Portal]; seen && serial != info.Serial {
		return false
	}
	return a.namedAs(volumeOf(info)) && a.unlike(u, info) == "" && (doubt(a.info) == "" || samePlace(a.saved.Options.URL, u))
}

func volumeOf(info lun.Info) option.Volume {
	return option.Volume{Identity: info.Identity, Serial: info.Serial, PIType: info.PIType}
}

func (a *attachment) namedAs(v option.Volume) bool {
	return sameName(a.info.Vendor, a.saved.Options.Volume, v)
}

func sameName(vendor string, a, b option.Volume) bool {
	return stockid.OneVolume(vendor, a.Identity, a.Serial, b.Identity, b.Serial)
}

// unlike says what sets the LUN at u apart from a's, if anything but their names does.
func (a *attachment) unlike(u connect.URL, info lun.Info) string {
	switch {
	case info.Size != a.info.Size:
		return fmt.Sprintf("it has %v, not %v", size.Bytes(info.Size), size.Bytes(a.info.Size))
	case info.BlockSize != a.info.BlockSize:
		return fmt.Sprintf("its blocks have %d bytes, not %d", info.BlockSize, a.info.BlockSize)
	// A target may hide PI on a transport that cannot carry it, and two transports are never joined.
	case info.FormattedPI != a.info.FormattedPI && u.Scheme == a.saved.Options.URL.Scheme:
		return fmt.Sprintf("its PI type is %d, not %d", info.FormattedPI, a.info.FormattedPI)
	}
	return ""
}

// doubt says why a LUN with that identity may be another volume, if there is a known reason.
func doubt(info lun.Info) string {
	if info.Identity == "" {
		return "the LUN has no designator"
	}
	if s := stockid.Of(info.Vendor, info.Identity, info.Serial); s != nil {
		return fmt.Sprintf("%s gives this identity to the LUNs of other installations too, unless each has its own %s", s.Target, s.Setting)
	}
	return ""
}

func sameLUN(a, b connect.URL) bool { return strings.EqualFold(a.Target, b.Target) && a.LUN == b.LUN }

// samePlace holds across transports, since one address is one server.
func samePlace(a, b connect.URL) bool { return sameLUN(a, b) && a.Portal == b.Portal }

// keysOf returns the key of the LUN's URL on each of its paths.
func keysOf(o option.Login) (keys []string) {
	for _, u := range o.Paths() {
		keys = append(keys, u.Key())
	}
	return keys
}
