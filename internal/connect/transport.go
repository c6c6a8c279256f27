package connect

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// The values of Options.Provider, and what stands in their place for an iscsi:// URL.
const (
	ProviderAuto     = "auto"
	ProviderIWARP    = "iwarp"
	ProviderRDMACore = "rdma-core"
	ProviderTCP      = "tcp"
)

// RegistrationAuto is the default of Options.Registration.
const RegistrationAuto = "auto"

// routeTimeout bounds the search for the device that leads to a portal.
const routeTimeout = 3 * time.Second

var errNoDigests = errorf(BadInput, "iSER has no header and data digests, since RDMA has a CRC of its own; leave them out, or use an iscsi:// URL")

// Provider returns the RDMA provider that name stands for, where there is
// no portal to choose by.
func Provider(name string) (verbs.Provider, error) {
	switch name {
	case ProviderAuto, ProviderIWARP:
		return iwarp.Provider{}, nil
	case ProviderRDMACore:
		return rdmacore.Provider{}, nil
	}
	return nil, errorf(BadInput, "%s %q: want %s, %s or %s", termProvider, name, ProviderAuto, ProviderIWARP, ProviderRDMACore)
}

// CheckTransport is the part of Resolve that refuses options which do not go together.
func (o Options) CheckTransport() (err error) {
	for _, p := range o.Paths() {
		err = cmp.Or(err, o.on(p).resolveTransport())
	}
	return err
}

// resolveTransport refuses what the transport cannot do: to carry on without it
// would be a silent downgrade. It leaves ProviderAuto if the portal decides.
func (o *Options) resolveTransport() error {
	o.Provider = cmp.Or(o.Provider, ProviderAuto)
	registration, err := o.registration()
	if err != nil {
		return errorf(BadInput, "%s: %w", termRegistration, err)
	}
	needsDevice := registration != rdmacore.Auto || o.PIOffload
	if o.URL.Scheme == SchemeTCP {
		if needsDevice {
			return errorf(BadInput, "%s and %s are for RDMA; leave them out, or use an iser:// URL", termRegistration, termPIOffload)
		} else if o.Provider != ProviderAuto && o.Provider != ProviderTCP {
			return errorf(BadInput, "the choices of %s are for RDMA; leave it out, or use an iser:// URL", termProvider)
		}
		o.Provider = ProviderTCP
		return nil
	}
	switch _, err := Provider(o.Provider); {
	case err != nil:
		return err
	case o.URL.HeaderDigest || o.URL.DataDigest:
		return errNoDigests
	case o.PIOffload && registration != rdmacore.Auto:
		return errorf(BadInput, "%s has its own way to register memory; leave %s out", termPIOffload, termRegistration)
	case needsDevice && o.Provider == ProviderIWARP:
		return errorf(BadInput, "%s and %s are for %s %s", termRegistration, termPIOffload, termProvider, ProviderRDMACore)
	case needsDevice:
		o.Provider = ProviderRDMACore
	}
	return nil
}

func (o *Options) registration() (rdmacore.Registration, error) {
	return rdmacore.ParseRegistration(cmp.Or(o.Registration, RegistrationAuto))
}

// providerFor decides ProviderAuto by the first path that has a route. One whose port is
// missing for now must not keep the others from their device.
func (o *Options) providerFor(ctx context.Context, paths ...URL) string {
	if o.Provider != ProviderAuto {
		return o.Provider
	}
	ctx, cancel := context.WithTimeout(ctx, routeTimeout)
	defer cancel()
	for _, p := range paths {
		host, _, _ := net.SplitHostPort(p.Portal)
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // the dial reports a failure
		switch {
		case len(addrs) == 0:
		case slices.ContainsFunc(addrs, netip.Addr.IsLoopback):
			return ProviderIWARP
		case rdmacore.Provider{Bind: p.Bind}.Serves(ctx, p.Portal):
			return ProviderRDMACore
		case slices.ContainsFunc(addrs, func(to netip.Addr) bool { _, err := sock.Source(ctx, to, p.Bind); return err == nil }):
			return ProviderIWARP
		}
	}
	return ProviderIWARP
}

// on returns o with p as its URL.
func (o Options) on(p URL) *Options {
	o.URL = p
	return &o
}

// route returns p as package lun takes it.
func (o *Options) route(p URL, name string) iscsi.Dialer {
	login := o.on(p).session([6]byte{})
	return lun.Route{
		Dialer: o.on(p).dialer(p.Portal), Name: name, TargetName: p.Target, LUN: p.LUN,
		CHAP: login.CHAP, TargetCHAP: login.TargetCHAP, CHAPHash: login.CHAPHash, Moves: login.Moves,
	}
}

// dialer returns the way to a portal, with the options of o.URL.
func (o *Options) dialer(portal string) iscsi.Dialer {
	if o.Trace {
		return trace.Dialer{Dialer: o.transport(portal)}
	}
	return o.transport(portal)
}

func (o *Options) transport(portal string) iscsi.Dialer {
	switch o.Provider {
	case ProviderTCP:
		return tcp.Dialer{Addr: portal, HeaderDigest: o.URL.HeaderDigest, DataDigest: o.URL.DataDigest, Bind: o.URL.Bind}
	case ProviderRDMACore:
		registration, _ := o.registration() // Resolve has checked it
		return iser.Dialer{Provider: rdmacore.Provider{Registration: registration, PIOffload: o.PIOffload, Bind: o.URL.Bind}, Addr: portal}
	}
	return diagnosingDialer{iser.Dialer{Provider: iwarp.Provider{Bind: o.URL.Bind}, Addr: portal}, o.InitiatorName, o.URL.Bind}
}

// Adapter names the RDMA device that leads to u. It is empty unless
// transport, which is a lun.Info.Transport, uses such devices.
func Adapter(ctx context.Context, u URL, transport string) string {
	if !strings.HasPrefix(transport, "iSER on "+ProviderRDMACore) {
		return ""
	}
	return rdmacore.Provider{Bind: u.Bind}.DeviceFor(ctx, u.Portal)
}

// Registration picks the kind of memory registration out of lun.Info.Transport.
// It is empty without RDMA.
func Registration(transport string) string {
	if rest, ok := strings.CutPrefix(transport, "iSER on "); ok {
		_, registration, _ := strings.Cut(rest, ", ")
		return registration
	}
	return ""
}
