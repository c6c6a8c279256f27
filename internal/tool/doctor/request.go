package doctor

import (
	"context"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Request says which login to try. With an empty URL there is none.
type Request struct {
	connect.Discovery
	// Flags are those that the user gave, as --name=value, for a fix to repeat.
	Flags []string
	// Ublk says that the login would have --ublk.
	Ublk bool
	// Device names the device, port, interface or address for SelfTest, if it is not empty.
	Device string
	// Name is what the user called the disk, if that is no URL, and Volume what its LUN must then be.
	Name   string
	Volume option.Volume

	secretInURL bool
	userInURL   bool // and no secret: it picks one from a file or the environment
	warnings    []string
	name        initiator
}

// Resolve refuses what login or discover would refuse as a bad argument. Their
// warnings, and a fault in the machine's initiator name, are left for the report.
func (r *Request) Resolve() (err error) {
	if r.name, err = findInitiator(r.InitiatorName); err != nil || r.URL.Portal == "" {
		return err
	}
	if r.name.err != nil {
		r.InitiatorName = standInName
	}
	r.secretInURL = r.URL.CHAP.Secret.IsSet() || r.URL.TargetCHAP.Secret.IsSet()
	r.userInURL = r.URL.CHAP.User != "" && !r.secretInURL
	r.ReadOnly = true
	switch {
	case r.URL.Target == "" && r.PI != connect.PIAuto:
		err = exit.Errorf(exit.BadArgument, "--pi is for a URL that names a LUN")
	case r.URL.Target == "":
		r.warnings, err = option.ResolveDiscovery(&r.Discovery)
	case r.SessionCHAPFile != "" || r.NoSessionAuth:
		err = exit.Errorf(exit.BadArgument, "--discovery-chap-file and --no-discovery-auth are for a URL that names only a portal")
	default:
		r.warnings, err = option.Resolve(&r.Options)
	}
	r.warnings = slices.DeleteFunc(r.warnings, func(w string) bool { return slices.Contains(r.name.warnings, w) })
	return err
}

func (e *exam) url(context.Context) (findings []Finding) {
	for _, w := range e.warnings {
		f := warning("%s", w)
		for _, file := range []string{e.CHAPFile, e.SessionCHAPFile} {
			if file != "" && strings.Contains(w, " in "+file+"; ") { // others can read it
				f = f.fix("Keep them out", e.asUs("chmod", "600", "--", file))
			}
		}
		findings = append(findings, f)
	}
	if findings == nil {
		return ok("%s", e.URL.Shareable()).only()
	}
	return findings
}

// again returns a command like the user's, for u. A change is --name=value to set
// a flag, or --name= to leave it out. FILE stands for secrets that were in the URL.
func (e *exam) again(verb string, u connect.URL, changes ...string) string {
	flags := slices.Clone(e.Flags)
	byName := e.Name != "" && u == e.URL // which brings the secrets and the initiator name
	if e.secretInURL && e.CHAPFile == "" && !byName {
		flags = append(flags, "--chap-file=FILE")
	} else if e.Name != "" && !byName {
		changes = append([]string{"--chap-file=" + e.CHAPFile}, changes...)
	}
	if e.Name != "" && !byName {
		changes = append([]string{"--initiator-name=" + e.InitiatorName}, changes...)
	}
	for _, change := range changes {
		name, value, _ := strings.Cut(change, "=")
		flags = slices.DeleteFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, name+"=") })
		if value != "" {
			flags = append(flags, change)
		}
	}
	url := u.Shareable()
	if byName {
		url = e.Name
	} else if e.userInURL {
		url = strings.Replace(url, "://", "://"+e.URL.CHAP.User+"@", 1)
	}
	return e.iserctl(append([]string{verb, url}, flags...)...)
}
