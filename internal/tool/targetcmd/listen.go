package targetcmd

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
	"github.com/iserctl/iserctl/verbs"
)

// listening is a provider that has its listener already.
type listening struct {
	verbs.Provider
	listener verbs.Listener
}

func (l listening) Listen(string) (verbs.Listener, error) { return l.listener, nil }

// listen takes the port for iSER. It returns the address for TCP, if there is
// one, having seen that it is free.
func listen(o targetconfig.Settings) (l listening, tcpAddr string, err error) {
	if l.Provider, err = connect.Provider(o.Provider); err != nil {
		return l, "", option.Explain(err)
	}
	addr, tcpAddr, err := addresses(o)
	if err != nil {
		return l, "", err
	}
	if l.listener, err = l.Provider.Listen(addr); err != nil || tcpAddr == "" {
		return l, "", explainListen("--listen", err)
	}
	probe, err := net.Listen("tcp", tcpAddr)
	if err != nil {
		l.listener.Close()
		return l, "", explainListen("--tcp-listen", err)
	}
	probe.Close()
	return l, tcpAddr, nil
}

func addresses(o targetconfig.Settings) (addr, tcpAddr string, err error) {
	anywhere := o.NoAuth || o.CHAPFile != ""
	addr, err = listenAddress("--listen", o.Listen, anywhere)
	if err == nil && o.TCPListen != "" {
		tcpAddr, err = listenAddress("--tcp-listen", o.TCPListen, anywhere)
	}
	return addr, tcpAddr, err
}

func explainListen(flag string, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return exit.Errorf(exit.Busy, "%w; give %s another port, or port 0 for any free one", err, flag)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return exit.Errorf(exit.BadArgument, "%w; give %s an address of this machine", err, flag)
	}
	return err
}

// listenAddress resolves text, so that the address that is judged is the one
// that is bound. Unless anywhere is set, it must be on loopback.
func listenAddress(flag, text string, anywhere bool) (string, error) {
	full := text
	bare := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil || strings.EqualFold(text, "localhost") {
		full = net.JoinHostPort(bare, connect.DefaultPort)
	}
	addr, err := net.ResolveTCPAddr("tcp", full)
	if err != nil || text == "" {
		return "", exit.With(exit.BadArgument, errors.Join(err,
			fmt.Errorf("%s %q: want an address such as %s or [::1]:0", flag, text, DefaultListen)))
	}
	if !addr.IP.IsLoopback() && !anywhere {
		return "", exit.Errorf(exit.BadArgument, "%s %s lets anyone who can reach it read and write the LUNs; "+
			"add --chap-file FILE, or --no-auth if you mean that", flag, text)
	}
	return addr.String(), nil
}

// reachable turns the wildcard address into one that works in a URL.
func reachable(addr net.Addr) string {
	if ap, err := netip.ParseAddrPort(addr.String()); err == nil && ap.Addr().IsUnspecified() {
		return fmt.Sprintf("127.0.0.1:%d", ap.Port())
	}
	return addr.String()
}
