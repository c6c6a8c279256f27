package record

import (
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// CanChange reports whether a takeover is safe although it differs in that option.
func (r *Record) CanChange(o *option.Option) bool {
	return o.Takeover == option.MayChange || o.Takeover == option.OnceFenced && r.Fenced
}

// Attached returns what the record says of the attachment's options.
func (r *Record) Attached() option.Attached {
	return option.Attached{
		Settings: r.Settings, Path: r.Device, Frontend: string(r.Frontend), ReadOnly: r.AskedReadOnly,
		PI: r.PIMode, Provider: r.Provider, InitiatorName: r.InitiatorName, Serial: r.Serial,
	}
}

// Routes returns the URL of each of the attachment's paths, or nil if the record is lost.
func (r *Record) Routes() []connect.URL {
	u, err := connect.ParseURL(r.URL)
	if err != nil {
		return nil
	}
	l := r.Attached().Login(u)
	return l.Paths()
}

// Sessions returns those that carry the attachment's I/O. Their ISID is zero if the record's is damaged.
func (r *Record) Sessions() lun.Sessions {
	isid, _ := connect.ParseISID(r.ISID)
	l := r.Attached().Login(connect.URL{})
	l.Queues = r.Queues
	return l.Sessions(isid)
}

// Describe copies into the record what a listing or a takeover needs of info.
func (r *Record) Describe(info lun.Info) {
	r.PIType, r.PIFormat = info.PIType, info.FormattedPI
	r.Size, r.BlockSize, r.ReadOnly = info.Size, info.BlockSize, info.ReadOnly
	r.Identity, r.Serial = info.Identity, info.Serial
	r.Vendor, r.Product, r.Revision = info.Vendor, info.Product, info.Revision
}

// WriteStateOf returns that of a Disk.
func WriteStateOf(info lun.Info) WriteState {
	return WriteState{info.WriteCache, info.WritesLost, info.Fenced, info.Flushed, info.Portal, info.PortalGroup, Reservation(info.Registration)}
}

// Resume is the reverse of Describe and WriteStateOf. It returns nil for a nil record.
func (r *Record) Resume() *lun.Info {
	if r == nil {
		return nil
	}
	return &lun.Info{
		Sessions: r.Sessions(),
		PIType:   r.PIType, FormattedPI: r.PIFormat, Size: r.Size, BlockSize: r.BlockSize, ReadOnly: r.ReadOnly,
		Identity: r.Identity, Serial: r.Serial,
		WriteCache: r.WriteCache, WritesLost: r.WritesLost, Fenced: r.Fenced, Flushed: r.Flushed,
		Portal: r.Portal, PortalGroup: r.PortalGroup, Registration: lun.Registration(r.Reservation),
	}
}
