package connect

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// The values of Options.PI.
const (
	PIAuto    = "auto"
	PIRequire = "require"
	PIOff     = "off"
)

// The values of Options.PathPolicy.
const (
	PathFailover = "failover"
	PathSpread   = "spread"
)

var piModes = map[string]lun.PIMode{PIAuto: lun.PIAuto, PIRequire: lun.PIRequire, PIOff: lun.PIOff}

// Options says which LUN to open, and how. The caller keeps its numbers in range.
// It is part of a gob format, as option.Login says.
type Options struct {
	URL           URL
	InitiatorName string
	// MadeUpName says that Resolve derived InitiatorName from the machine's identity.
	MadeUpName bool
	ISID       string // in hex; empty is a random one, which ends nobody's session
	CHAPFile   string

	Provider     string // empty is auto
	Registration string // empty is auto
	PIOffload    bool
	MaxTransfer  size.Bytes // data bytes in one command, or 0 for the most

	PI       string // empty is auto
	ReadOnly bool

	// Portals are further paths, after the URL's, as ParsePath reads them. Resolve moves their
	// credentials to PortalSecrets, which has them by PathKey.
	Portals       []string
	PortalSecrets map[string]Secrets
	PathPolicy    string // empty is failover

	Queues          int // 0 is 1
	RecoveryTimeout time.Duration

	// Zero is the default for each of these, and PingInterval may be PingOff.
	Depth                                   int // commands in flight on each queue
	LoginTimeout, PingInterval, PingTimeout time.Duration

	Trace bool // report every PDU
}

const (
	// DefaultRecoveryTimeout is how long I/O waits for a connection, as with open-iscsi.
	DefaultRecoveryTimeout = 120 * time.Second
	// MaxDepth is the default and the limit of Options.Depth.
	MaxDepth = 119
	// DefaultPing is the default of both Options.PingInterval and Options.PingTimeout.
	DefaultPing = 5 * time.Second
	// PingOff is the Options.PingInterval with which no ping is sent.
	PingOff time.Duration = math.MinInt64
)

// Resolve checks o without contacting the portal, and fills in what comes from the
// machine. spare has the credentials for those that the URL and CHAPFile lack. The
// other functions of this package take only resolved Options. ctx bounds the search
// for a device that leads to the portal.
func (o *Options) Resolve(ctx context.Context, spare Secrets) (warnings []error, err error) {
	if o.URL.Target == "" {
		return nil, badURL(errorf(BadInput, "it names a portal, but no target and LUN, which %s lists", DiscoverCall))
	}
	o.PI = cmp.Or(o.PI, PIAuto)
	if _, ok := piModes[o.PI]; !ok {
		return nil, errorf(BadInput, "%s %q: want %s, %s or %s", termPI, o.PI, PIAuto, PIRequire, PIOff)
	}
	if err := o.resolveISID(); err != nil {
		return nil, err
	}
	if warnings, err = o.resolveConnection(spare); err != nil {
		return nil, err
	}
	remarks, err := o.resolvePaths(spare)
	if err != nil {
		return nil, err
	}
	for _, remark := range slices.Concat(NameWarnings("target", o.URL.Target), remarks) {
		if !slices.ContainsFunc(warnings, func(given error) bool { return given.Error() == remark }) {
			warnings = append(warnings, errors.New(remark))
		}
	}
	o.Provider = o.providerFor(ctx, o.Paths()...)
	return warnings, nil
}

// resolveConnection is the part of Resolve that holds for any target and portal.
func (o *Options) resolveConnection(spare Secrets) (warnings []error, err error) {
	if o.MaxTransfer > 0 {
		o.MaxTransfer = 1 << (bits.Len64(uint64(o.MaxTransfer)) - 1) // as requests are split
	}
	if err := o.resolveTransport(); err != nil {
		return nil, err
	}
	weak, err := o.resolveCredentials(spare)
	if err != nil {
		return nil, err
	}
	given := o.InitiatorName != ""
	o.InitiatorName, warnings, err = InitiatorName(o.InitiatorName)
	o.MadeUpName = !given && o.InitiatorName == generatedName()
	return slices.Concat(asErrors(weak), warnings), err
}

func asErrors(warnings []string) (errs []error) {
	for _, warning := range warnings {
		errs = append(errs, errors.New(warning))
	}
	return errs
}

// session describes a login to the URL's target.
func (o *Options) session(isid [6]byte) iscsi.Config {
	const minBlockSize = 512
	ours, theirs, data := o.URL.CHAP, o.URL.TargetCHAP, int(o.MaxTransfer)
	depth := cmp.Or(o.Depth, MaxDepth) + 1 // a LUN keeps one command for its own questions
	return iscsi.Config{
		InitiatorName: o.InitiatorName, TargetName: o.URL.Target, ISID: isid,
		CHAP:       iscsi.NewCredentials(ours.User, ours.Secret.Reveal()),
		TargetCHAP: iscsi.NewCredentials(theirs.User, theirs.Secret.Reveal()),
		CHAPHash:   o.URL.Auth.Hash(),
		Moves:      new(iscsi.Moves),

		PingInterval: max(o.PingInterval, 0), PingTimeout: o.PingTimeout, NoPing: o.PingInterval == PingOff,
		// Without PI the room for tuples goes unused, since transfers are a power of two.
		Limits: iscsi.Limits{Depth: depth, MaxTransfer: data + data/minBlockSize*pi.TupleLen},
	}
}
