// Package targetcmd runs the embedded target as a command: it checks the
// options, opens the files, announces the URLs, reloads, and syncs at the end.
package targetcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

// What a target gets unless told otherwise.
const (
	DefaultName   = connect.NamePrefix + "target"
	DefaultListen = "127.0.0.1:" + connect.DefaultPort
)

// Options holds the command's flags.
type Options struct {
	// Config is the absolute path of a configuration file, or empty.
	Config string
	targetconfig.Settings
	// Given reports whether a flag was on the command line, and so wins over the file.
	Given func(flag string) bool

	LUNs []string         // each FILE or N=FILE
	Each targetconfig.LUN // the flags that are about every LUN

	// Hangups makes the target reload.
	Hangups <-chan os.Signal

	// For tests: another file system for an image, and another patience.
	fs       map[string]vfs.FS
	patience time.Duration
}

// server is a running target.
type server struct {
	options   Options
	settings  targetconfig.Settings // as at the start
	log       target.Log
	announce  func([]connect.URL) error
	target    *target.Target
	reloads   chan chan<- report // from the control socket
	chores    sync.WaitGroup     // whatever waits for the files of a LUN
	overtaker chan<- report      // a reload that has come during another

	// Only the goroutine in Run changes these, under mu. It replaces the map of LUNs as a whole.
	mu        sync.Mutex
	luns      map[int]*lun
	refusal   error             // of the last reload
	departing map[*lun]struct{} // a LUN's own chore takes it out
}

// Run serves until ctx ends. It calls announce with each LUN's URLs once initiators can reach it.
func Run(ctx context.Context, o Options, log target.Log, announce func([]connect.URL) error) error {
	p, err := o.plan()
	if err != nil {
		return err
	}
	// The ports come first, so that no file is made for a target that cannot start.
	provider, tcpAddr, err := listen(p.Settings)
	if err != nil {
		return p.Explain("listen", err)
	}
	defer provider.listener.Close()
	p.warn(log)

	s := &server{options: o, settings: p.Settings, log: log, announce: announce, reloads: make(chan chan<- report), departing: map[*lun]struct{}{}}
	next, err := s.prepare(p, nil)
	if err != nil {
		return err
	}
	s.target, err = target.Start(target.Config{
		Name: p.Name, Exports: next.exports, Changeable: o.Config != "", MaxConnections: p.MaxConnections,
		Provider: provider, TCPListen: tcpAddr, CHAP: p.secrets, Log: log,
	})
	if err != nil {
		return errors.Join(p.Explain("tcp_listen", explainListen("--tcp-listen", err)), next.abandon())
	}
	added := s.commit(next)
	log.Infof("listening on %s", s.target.Addr())
	if tcpAddr != "" {
		log.Infof("listening for plain iSCSI on %s", s.target.TCPAddr())
	}
	ctx, cancel := context.WithCancel(ctx)
	var control sync.WaitGroup
	if l, err := listenForControl(); err != nil {
		log.Warnf(`"iserctl targets" and --reload will not find this target: %v`, err)
	} else {
		control.Go(func() { s.answerAll(ctx, l) })
	}
	if err = announce(added); err == nil {
		s.serve(ctx)
	}
	s.notify(systemd.SdNotifyStopping)
	cancel()
	control.Wait()
	return errors.Join(err, s.stop())
}

func (s *server) serve(ctx context.Context) {
	for {
		status := fmt.Sprintf("LUNs served: %d", len(s.luns))
		if s.refusal != nil {
			status += "; the last reload was refused"
		}
		s.notify(systemd.SdNotifyReady + "\nSTATUS=" + status)
		outcome := s.overtaker
		if s.overtaker = nil; outcome == nil {
			select {
			case <-s.options.Hangups:
				outcome = unheard()
			case outcome = <-s.reloads:
			case <-ctx.Done():
				return
			}
		}
		outcome <- s.reload(ctx)
	}
}

// unheard takes the outcome of a reload that nobody waits for.
func unheard() chan<- report { return make(chan report, 1) }

// notify does nothing unless systemd waits for it.
func (s *server) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		s.log.Warnf("tell systemd: %v", err)
	}
}

// stop closes each LUN as soon as its own I/O is over, so that one that hangs costs no other its sync.
func (s *server) stop() error {
	drain, errs := s.target.Retire(), make(chan error, len(s.luns))
	for _, l := range s.luns {
		s.chores.Go(func() { errs <- l.close(drain[l.LUN]) })
	}
	all := []error{s.target.Close()}
	s.chores.Wait()
	for range s.luns {
		all = append(all, <-errs)
	}
	return errors.Join(all...)
}

// urls lists a LUN over iSER and then, if the target serves that, over TCP.
func (s *server) urls(number int) []connect.URL {
	list := []connect.URL{{Scheme: connect.SchemeISER, Portal: reachable(s.target.Addr()), Target: s.settings.Name, LUN: number}}
	if addr := s.target.TCPAddr(); addr != nil {
		list = append(list, connect.URL{Scheme: connect.SchemeTCP, Portal: reachable(addr), Target: s.settings.Name, LUN: number})
	}
	return list
}
