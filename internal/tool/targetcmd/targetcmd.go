// Package targetcmd runs the embedded target as a command: it checks the
// options, opens the files, announces the URLs and syncs at the end.
package targetcmd

import (
	"context"
	"errors"
	"os"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

// What a target gets unless told otherwise.
const (
	DefaultName   = connect.NamePrefix + "target"
	DefaultListen = "127.0.0.1:" + connect.DefaultPort
)

// Options holds the command's flags.
type Options struct {
	LUNs      []string // each FILE or N=FILE
	Format    store.Options
	Listen    string
	TCPListen string // empty for no plain iSCSI
	Name      string
	Provider  string
	CHAPFile  string
	NoAuth    bool

	// Grow makes the target look for images that have been enlarged.
	Grow <-chan os.Signal
}

// Run serves until ctx ends. It calls ready with each LUN's URLs once initiators
// can log in.
func Run(ctx context.Context, o Options, log target.Log, ready func([]connect.URL) error) (err error) {
	luns, err := parseLUNs(o.LUNs)
	if err != nil {
		return err
	}
	if err := connect.CheckName(o.Name); err != nil {
		return exit.Errorf(exit.BadArgument, "--name %w", err)
	}
	secrets, warnings, err := readSecrets(o)
	if err != nil {
		return err
	}
	// The ports come first, so that no file is made for a target that cannot start.
	provider, tcpAddr, err := listen(o)
	if err != nil {
		return err
	}
	defer provider.listener.Close()
	for _, warning := range append(warnings, connect.NameWarnings("target", o.Name)...) {
		log.Warnf("%s", warning)
	}

	defer func() { err = errors.Join(err, luns.close()) }()
	if err := luns.openAll(o.Format, log); err != nil {
		return err
	}
	t, err := target.Start(target.Config{
		Name: o.Name, LUNs: luns.open, Numbers: luns.numbers,
		Provider: provider, TCPListen: tcpAddr, CHAP: secrets, Log: log,
	})
	if err != nil {
		return explainListen("--tcp-listen", err)
	}
	log.Infof("listening on %s", t.Addr())
	if tcpAddr != "" {
		log.Infof("listening for plain iSCSI on %s", t.TCPAddr())
	}
	for err = ready(urls(t, o.Name, luns.numbers)); err == nil && ctx.Err() == nil; {
		select {
		case <-o.Grow:
			luns.grow(log)
		case <-ctx.Done():
		}
	}
	return errors.Join(err, t.Close())
}

func readSecrets(o Options) (f chap.File, warnings []string, err error) {
	switch {
	case o.CHAPFile == "":
		return f, nil, nil
	case o.NoAuth:
		return f, nil, exit.Errorf(exit.BadArgument, "--chap-file and --no-auth contradict each other; leave one out")
	}
	if f, warnings, err = chap.ReadFile(o.CHAPFile); err != nil {
		return f, nil, exit.Errorf(exit.BadArgument, "--chap-file: %w", err)
	}
	for _, user := range f.Users {
		warnings = append(warnings, user.Warnings()...)
	}
	return f, append(warnings, f.Target.Warnings()...), nil
}

// urls lists each LUN over iSER and then, if the target serves that, over TCP.
func urls(t *target.Target, name string, numbers []int) (list []connect.URL) {
	for _, n := range numbers {
		list = append(list, connect.URL{Scheme: connect.SchemeISER, Portal: reachable(t.Addr()), Target: name, LUN: n})
		if addr := t.TCPAddr(); addr != nil {
			list = append(list, connect.URL{Scheme: connect.SchemeTCP, Portal: reachable(addr), Target: name, LUN: n})
		}
	}
	return list
}
