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
	"github.com/iserctl/iserctl/iscsi"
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
func (o Options) CheckTransport() error { return o.resolveTransport() }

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
		return errorf(BadInput, "iSER has no header and data digests, since RDMA has a CRC of its own; leave them out, or use an iscsi:// URL")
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

// providerFor decides ProviderAuto for a portal.
func (o *Options) providerFor(ctx context.Context, portal string) string {
	if o.Provider != ProviderAuto {
		return o.Provider
	}
	ctx, cancel := context.WithTimeout(ctx, routeTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(portal)
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // the dial reports a failure
	if err == nil && !slices.ContainsFunc(addrs, netip.Addr.IsLoopback) && rdmacore.Serves(ctx, portal) {
		return ProviderRDMACore
	}
	return ProviderIWARP
}

// dialer returns the way to a portal.
func (o *Options) dialer(portal string) iscsi.Dialer {
	if o.Trace {
		return trace.Dialer{Dialer: o.transport(portal)}
	}
	return o.transport(portal)
}

func (o *Options) transport(portal string) iscsi.Dialer {
	switch o.Provider {
	case ProviderTCP:
		return tcp.Dialer{Addr: portal, HeaderDigest: o.URL.HeaderDigest, DataDigest: o.URL.DataDigest}
	case ProviderRDMACore:
		registration, _ := o.registration() // Resolve has checked it
		return iser.Dialer{Provider: rdmacore.Provider{Registration: registration, PIOffload: o.PIOffload}, Addr: portal}
	}
	return diagnosingDialer{iser.Dialer{Provider: iwarp.Provider{}, Addr: portal}, o.InitiatorName}
}

// Adapter names the RDMA device that leads to a portal. It is empty unless
// transport, which is a lun.Info.Transport, uses such devices.
func Adapter(ctx context.Context, portal, transport string) string {
	if !strings.HasPrefix(transport, "iSER on "+ProviderRDMACore) {
		return ""
	}
	return rdmacore.DeviceFor(ctx, portal)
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
