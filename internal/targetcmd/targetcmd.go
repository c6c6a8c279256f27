// Package targetcmd runs the embedded target as a command: it checks the
// options, opens the files, announces the URLs and syncs at the end.
package targetcmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/internal/size"
	"github.com/iserctl/iserctl/internal/stack"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/verbs"
)

// What a target gets unless told otherwise.
const (
	DefaultName   = stack.NamePrefix + "target"
	DefaultListen = "127.0.0.1:" + stack.DefaultPort
)

// Options holds the command's flags.
type Options struct {
	Files    []string
	Format   store.Options
	Listen   string
	Name     string
	Provider string
	NoAuth   bool
}

// Run serves until ctx ends. It calls ready with each LUN's URL once initiators
// can log in, and logf for each event.
func Run(ctx context.Context, o Options, logf func(string, ...any), ready func([]stack.URL) error) (err error) {
	if len(o.Files) == 0 {
		return exit.Errorf(exit.BadArgument, "there is nothing to serve; give --lun FILE")
	}
	if err := stack.CheckName(o.Name); err != nil {
		return exit.Errorf(exit.BadArgument, "--name %w", err)
	}
	// The port comes first, so that no file is made for a target that cannot start.
	provider, err := listen(o)
	if err != nil {
		return err
	}
	defer provider.listener.Close()
	for _, warning := range stack.NameWarnings("target", o.Name) {
		logf("%s", warning)
	}

	var luns []*store.LUN
	defer func() {
		for _, lun := range luns {
			err = errors.Join(err, lun.Close())
		}
	}()
	for i, path := range o.Files {
		lun, err := store.Open(path, o.Format)
		if err != nil {
			return err
		}
		luns = append(luns, lun)
		logLUN(logf, i, lun)
	}

	t, err := target.Start(target.Config{Name: o.Name, LUNs: luns, Provider: provider, Logf: logf})
	if err != nil {
		return err
	}
	logf("listening on %s", t.Addr())
	urls := make([]stack.URL, len(luns))
	for i := range urls {
		urls[i] = stack.URL{Scheme: stack.SchemeISER, Portal: reachable(t.Addr()), Target: o.Name, LUN: i}
	}
	if err = ready(urls); err == nil {
		<-ctx.Done()
	}
	return errors.Join(err, t.Close())
}

func logLUN(logf func(string, ...any), number int, lun *store.LUN) {
	logf("LUN %d is %s: %v in blocks of %d, PI type %d",
		number, lun.Path(), size.Bytes(int64(lun.Blocks())*int64(lun.BlockSize())), lun.BlockSize(), lun.PIType())
	if n := lun.Repaired(); n > 0 {
		logf("LUN %d: settled %d blocks of writes that were interrupted", number, n)
	}
}

// listening is a provider that has its listener already.
type listening struct {
	verbs.Provider
	listener verbs.Listener
}

func (l listening) Listen(string) (verbs.Listener, error) { return l.listener, nil }

func listen(o Options) (listening, error) {
	provider, err := stack.Provider(o.Provider)
	if err != nil {
		return listening{}, err
	}
	addr, err := listenAddress(o.Listen, o.NoAuth)
	if err != nil {
		return listening{}, err
	}
	listener, err := provider.Listen(addr)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		err = exit.Errorf(exit.Busy, "%w; give --listen another port, or port 0 for any free one", err)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		err = exit.Errorf(exit.BadArgument, "%w; give --listen an address of this machine", err)
	}
	return listening{provider, listener}, err
}

// listenAddress resolves text, so that the address that is judged is the one that is bound.
func listenAddress(text string, noAuth bool) (string, error) {
	full := text
	bare := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if _, err := netip.ParseAddr(bare); err == nil || strings.EqualFold(text, "localhost") {
		full = net.JoinHostPort(bare, stack.DefaultPort)
	}
	addr, err := net.ResolveTCPAddr("tcp", full)
	if err != nil || text == "" {
		return "", exit.With(exit.BadArgument, errors.Join(err,
			fmt.Errorf("--listen %q: want an address such as %s or [::1]:0", text, DefaultListen)))
	}
	if !addr.IP.IsLoopback() && !noAuth {
		return "", exit.Errorf(exit.BadArgument,
			"--listen %s lets anyone who can reach it read and write the LUNs; add --no-auth if you mean that", text)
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
