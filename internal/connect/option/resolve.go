package option

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/host/unixsock"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

// EnvPrefix begins the names of libiscsi's variables for CHAP credentials.
const EnvPrefix = "LIBISCSI_CHAP_"

func envSecrets() connect.Secrets {
	pair := func(prefix string) chap.Credentials {
		return chap.Credentials{User: os.Getenv(prefix + "USERNAME"), Secret: chap.NewSecret(os.Getenv(prefix + "PASSWORD"))}
	}
	return connect.Secrets{CHAP: pair(EnvPrefix), TargetCHAP: pair(EnvPrefix + "TARGET_")}
}

// Resolve checks l as the user gave it, and fills in what comes from the
// environment and the machine. An attachment takes only a resolved Login.
func (l *Login) Resolve() (warnings []string, err error) {
	if err := l.checkFrontend(); err != nil {
		return nil, err
	}
	socket := l.SocketPath()
	if socket != nil {
		if *socket, err = filepath.Abs(*socket); err != nil {
			return nil, err
		}
	}
	if warnings, err = resolve(*l, fill(&l.Options)); err == nil && socket != nil && len(*socket) > unixsock.MaxPath {
		warnings = append(warnings, fmt.Sprintf("the socket's path is longer than %d bytes, so clients must use a relative one", unixsock.MaxPath))
	}
	if err != nil {
		return warnings, err
	}
	return append(warnings, l.resolveAccess()...), nil
}

// CheckTogether refuses options that are each in range, but do not go together. Unlike
// Resolve, it looks at nothing but l.
func (l *Login) CheckTogether() error { return cmp.Or(l.checkFrontend(), Explain(l.CheckTransport())) }

// Resolve is Login.Resolve for a command that opens a LUN without attaching it.
func Resolve(o *connect.Options) (warnings []string, err error) {
	return resolve(Login{Options: *o}, fill(o))
}

// ResolveDiscovery is Login.Resolve for a command that asks a portal.
func ResolveDiscovery(d *connect.Discovery) (warnings []string, err error) {
	return resolve(Login{Options: d.Options}, d.Resolve)
}

// fill needs no context: a signal may wait the few seconds that Resolve can take.
func fill(o *connect.Options) func(connect.Secrets) ([]error, error) {
	return func(spare connect.Secrets) ([]error, error) { return o.Resolve(context.Background(), spare) }
}

func resolve(l Login, rest func(connect.Secrets) ([]error, error)) ([]string, error) {
	for _, o := range Table {
		if err := o.Check(&l, o.Name()); err != nil {
			return nil, err
		}
	}
	warnings, err := rest(envSecrets())
	return explainAll(warnings), Explain(err)
}

// InitiatorName is connect.InitiatorName for the command line.
func InitiatorName(given string) (name string, warnings []string, err error) {
	name, remarks, err := connect.InitiatorName(given)
	return name, explainAll(remarks), Explain(err)
}

// ParseURL is connect.ParseURL for the command line.
func ParseURL(text string) (connect.URL, error) {
	u, err := connect.ParseURL(text)
	return u, Explain(err)
}

// ParseTargetURL is connect.ParseTargetURL for the command line.
func ParseTargetURL(text string) (connect.URL, error) {
	u, err := connect.ParseTargetURL(text)
	return u, Explain(err)
}
