package option

import (
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// HasSerial reports whether the LUN that o has opened has v's serial number, as far as that counts.
func (v Volume) HasSerial(o *connect.Options, info lun.Info) bool {
	return v.Serial == "" || v.Serial == info.Serial ||
		len(o.Portals) > 0 && stockid.OneVolume(info.Vendor, v.Identity, v.Serial, info.Identity, info.Serial)
}

// CheckSame refuses a LUN that is other storage than v, which the user called name.
func (v Volume) CheckSame(name string, o *connect.Options, info lun.Info) error {
	const advice = "to use whatever is there now, give the URL"
	switch {
	case v.Identity != "" && v.Identity != info.Identity:
		return exit.Errorf(exit.FatalLogin, "%s is the volume %.300q, but its LUN is now %q; %s", name, v.Identity, info.Identity, advice)
	case !v.HasSerial(o, info):
		return exit.Errorf(exit.FatalLogin, "%s has the serial number %.300q, but its LUN now has %q; %s", name, v.Serial, info.Serial, advice)
	}
	return nil
}
