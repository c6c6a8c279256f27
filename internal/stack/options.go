package stack

import (
	"os"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// The values of --provider.
const (
	ProviderAuto     = "auto"
	ProviderIWARP    = "iwarp"
	ProviderRDMACore = "rdma-core"
)

// The values of --pi.
const (
	PIAuto    = "auto"
	PIRequire = "require"
	PIOff     = "off"
)

var piModes = map[string]lun.PIMode{PIAuto: lun.PIAuto, PIRequire: lun.PIRequire, PIOff: lun.PIOff}

// Options says which LUN to open, and how.
type Options struct {
	URL           URL
	Provider      string
	InitiatorName string
	PI            string
	ReadOnly      bool
}

// Resolve checks o as the user gave it, without touching the network, and fills
// in what comes from the environment and the machine. The other functions of
// this package take only resolved Options.
func (o *Options) Resolve() (warnings []string, err error) {
	if o.URL.Target == "" {
		return nil, badURL("it names a portal, but no target and LUN")
	}
	if o.URL, err = o.URL.WithEnv(os.Getenv); err != nil {
		return nil, err
	}
	if _, ok := piModes[o.PI]; !ok {
		return nil, exit.Errorf(exit.BadArgument, "--pi %q: want %s, %s or %s", o.PI, PIAuto, PIRequire, PIOff)
	}
	if err := refuseUnsupported(o.URL); err != nil {
		return nil, err
	}
	provider, err := Provider(o.Provider)
	if err != nil {
		return nil, err
	}
	o.Provider = provider.Name()
	o.InitiatorName, warnings, err = InitiatorName(o.InitiatorName)
	return append(warnings, NameWarnings("target", o.URL.Target)...), err
}

// Provider returns the RDMA provider that --provider stands for.
func Provider(name string) (verbs.Provider, error) {
	switch name {
	case ProviderAuto, ProviderIWARP:
		return iwarp.Provider{}, nil
	case ProviderRDMACore:
		return nil, unsupported("the rdma-core provider", "--provider iwarp works with iWARP peers")
	}
	return nil, exit.Errorf(exit.BadArgument, "--provider %q: want %s, %s or %s", name, ProviderAuto, ProviderIWARP, ProviderRDMACore)
}

// refuseUnsupported lists what a URL can ask for but not get. To carry on
// without one of these would be a silent downgrade.
func refuseUnsupported(u URL) error {
	switch {
	case u.Scheme == SchemeTCP:
		return unsupported("iSCSI over plain TCP (iscsi://)", "use an iser:// portal")
	case u.CHAP.User != "" || u.Auth != "":
		return unsupported("CHAP", "take it out of the URL and unset "+EnvPrefix+"*, if the target lets you in without it")
	case u.HeaderDigest || u.DataDigest:
		return unsupported("header and data digests", "leave them out, since RDMA has a CRC of its own")
	}
	return nil
}

func unsupported(what, instead string) error {
	return exit.Errorf(exit.BadArgument, "this version does not support %s; %s", what, instead)
}
