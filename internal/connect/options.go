package connect

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/wire/portal"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// The values of --pi.
const (
	PIAuto    = "auto"
	PIRequire = "require"
	PIOff     = "off"
)

var piModes = map[string]lun.PIMode{PIAuto: lun.PIAuto, PIRequire: lun.PIRequire, PIOff: lun.PIOff}

// The range of --max-transfer: from the largest block to what is used anyway.
const (
	minTransfer size.Bytes = 4 << 10
	maxTransfer size.Bytes = 512 << 10
)

// Options says which LUN to open, and how.
type Options struct {
	URL           URL
	InitiatorName string
	// MadeUpName says that Resolve derived InitiatorName from the machine's identity.
	MadeUpName bool
	ISID       string // in hex, in place of the derived one
	CHAPFile   string

	Provider     string
	Registration string // empty is auto
	PIOffload    bool
	MaxTransfer  size.Bytes // data bytes in one command, or 0 for the most

	PI       string
	ReadOnly bool

	Portals         []string // further paths, after the URL's
	Queues          int      // 0 is 1
	RecoveryTimeout time.Duration

	// Zero is the default for each of these.
	Depth                                   int // commands in flight on each queue
	LoginTimeout, PingInterval, PingTimeout time.Duration

	Trace bool // report every PDU
}

// DefaultRecoveryTimeout is how long I/O waits for a connection, as with open-iscsi.
const DefaultRecoveryTimeout = 120 * time.Second

// Resolve checks o as the user gave it, without contacting the portal, and fills
// in what comes from the environment and the machine. The other functions of
// this package take only resolved Options.
func (o *Options) Resolve() (warnings []string, err error) {
	if o.URL.Target == "" {
		return nil, badURL(`it names a portal, but no target and LUN, which "iserctl discover" lists`)
	}
	if _, ok := piModes[o.PI]; !ok {
		return nil, exit.Errorf(exit.BadArgument, "--pi %q: want %s, %s or %s", o.PI, PIAuto, PIRequire, PIOff)
	}
	if err := cmp.Or(o.resolvePaths(), o.checkTuning(), o.resolveISID()); err != nil {
		return nil, err
	}
	if warnings, err = o.resolveConnection(); err != nil {
		return nil, err
	}
	o.Provider = o.providerFor(o.URL.Portal)
	return append(warnings, NameWarnings("target", o.URL.Target)...), nil
}

func (o *Options) resolvePaths() error {
	switch {
	case o.Queues < 0 || o.Queues > lun.MaxQueues:
		return exit.Errorf(exit.BadArgument, "--queues must be from 1 to %d", lun.MaxQueues)
	case o.RecoveryTimeout < 0:
		return exit.Errorf(exit.BadArgument, "--recovery-timeout cannot be negative; 0 fails I/O at once")
	case len(o.Portals) >= lun.MaxPaths:
		return exit.Errorf(exit.BadArgument, "--portal can be given at most %d times", lun.MaxPaths-1)
	}
	all := []string{o.URL.Portal}
	for _, text := range o.Portals {
		addr, err := portal.Parse(text)
		if err != nil {
			return exit.Errorf(exit.BadArgument, "--portal: %w; the form is host[:port]", err)
		}
		if !slices.Contains(all, addr) { // people list all of a target's portals, the URL's too
			all = append(all, addr)
		}
	}
	o.Portals = all[1:]
	return nil
}

// resolveConnection is the part of Resolve that holds for any target and portal.
func (o *Options) resolveConnection() (warnings []string, err error) {
	if o.MaxTransfer != 0 {
		if o.MaxTransfer < minTransfer || o.MaxTransfer > maxTransfer {
			return nil, exit.Errorf(exit.BadArgument, "--max-transfer must be from %v to %v", minTransfer, maxTransfer)
		}
		o.MaxTransfer = 1 << (bits.Len64(uint64(o.MaxTransfer)) - 1) // as requests are split
	}
	if err := o.resolveTransport(); err != nil {
		return nil, err
	}
	weak, err := o.resolveCredentials()
	if err != nil {
		return nil, err
	}
	given := o.InitiatorName != ""
	o.InitiatorName, warnings, err = InitiatorName(o.InitiatorName)
	o.MadeUpName = !given && o.InitiatorName == generatedName()
	return slices.Concat(weak, warnings), err
}

// session describes a login to the URL's target.
func (o *Options) session(isid [6]byte) iscsi.Config {
	const minBlockSize = 512
	ours, theirs, data := o.URL.CHAP, o.URL.TargetCHAP, int(o.MaxTransfer)
	return iscsi.Config{
		InitiatorName: o.InitiatorName, TargetName: o.URL.Target, ISID: isid,
		CHAP:       iscsi.NewCredentials(ours.User, ours.Secret.Reveal()),
		TargetCHAP: iscsi.NewCredentials(theirs.User, theirs.Secret.Reveal()),
		CHAPHash:   o.URL.Auth.Hash(),

		PingInterval: o.PingInterval, PingTimeout: o.PingTimeout,
		// Without PI the room for tuples goes unused, since transfers are a power of two.
		Limits: iscsi.Limits{Depth: o.sessionDepth(), MaxTransfer: data + data/minBlockSize*pi.TupleLen},
	}
}
