package targetcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/iserctl/iserctl/internal/base/exit"
)

// patience is how long a reload waits for LUNs to grow and to close, which go on without it.
// It is also how long new LUNs have to open before another reload may overtake theirs.
func (s *server) patience() time.Duration { return cmp.Or(s.options.patience, 5*time.Second) }

var errStopping = errors.New("the target is shutting down")

// report is the outcome of a reload.
type report struct {
	notes []string // of the LUNs that it has removed
	err   error
}

// reload follows the configuration file, if there is one, and the sizes of the images. It logs what it returns.
func (s *server) reload(ctx context.Context) report {
	s.notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
	chores := make(map[int]func() error)
	if s.options.Config == "" {
		for number, l := range s.luns {
			chores[number] = func() error { return l.grow(s.log) }
		}
		return report{err: s.do(ctx, chores)}
	}
	notes, err := s.reconfigure(ctx, chores)
	s.mu.Lock()
	s.refusal = err
	s.mu.Unlock()
	if err != nil {
		err = fmt.Errorf("the reload was refused, and the target runs on as it was: %w", err)
		s.log.Errorf("%v", err)
		return report{err: err}
	}
	err = s.do(ctx, chores)
	s.log.Infof("reloaded %s", s.options.Config)
	if err != nil {
		err = exit.Errorf(exit.Failure, "the rest is reloaded, but %w", err)
	}
	return report{notes, err}
}

// reconfigure changes all or nothing. It adds to chores what is left to do on the LUNs' files.
func (s *server) reconfigure(ctx context.Context, chores map[int]func() error) (notes []string, err error) {
	if info, err := os.Stat(s.options.Config); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
		return nil, exit.Errorf(exit.BadArgument, "%s is a pipe, which cannot be read again", s.options.Config)
	}
	p, err := s.options.plan()
	if err != nil {
		return nil, err
	}
	if key := p.Changed(s.settings); key != "" {
		return nil, p.Errorf(key, "%s cannot change while the target runs; put it back, or restart the target", key)
	}
	if len(p.LUNs) == 0 && len(s.luns) > 0 {
		return nil, exit.Errorf(exit.BadArgument, "%s has no [[lun]], and may have been cut short; to serve nothing, stop or restart the target", s.options.Config)
	}
	next, err := s.prepareOrGiveWay(ctx, p)
	if err != nil {
		return nil, err
	}
	inUse := s.target.InUse()
	drain, err := s.target.Reconfigure(next.exports, p.secrets)
	if err != nil {
		return nil, errors.Join(err, next.abandon())
	}
	for _, number := range slices.Sorted(maps.Keys(s.luns)) {
		if l := s.luns[number]; next.luns[number] == nil {
			notes = append(notes, s.noteRemoval(l, inUse[l.LUN]))
			chores[number] = func() error { return s.remove(l, drain[l.LUN]) }
		} else {
			chores[number] = func() error { return l.grow(s.log) }
		}
	}
	p.warn(s.log)
	_ = s.announce(s.commit(next)) // its reader may be long gone
	return notes, nil
}

// noteRemoval returns what to tell whoever asked for the reload, and logs it if it is a warning.
func (s *server) noteRemoval(l *lun, sessions int) string {
	note := fmt.Sprintf("LUN %d (%s) is removed", l.number, l.Path())
	if sessions == 0 {
		return note
	}
	note += fmt.Sprintf(" while in use (sessions: %d); their I/O waits or fails until it is put back", sessions)
	s.log.Warnf("%s", note)
	return "warning: " + note
}

// prepareOrGiveWay is prepare for a running target. Recovery can take any time, so there is
// no limit. But a new LUN whose disk hangs must not stand in the way of later reloads, or of the stop.
func (s *server) prepareOrGiveWay(ctx context.Context, p plan) (*change, error) {
	type result struct {
		next *change
		err  error
	}
	done, gaveWay, served := make(chan result), make(chan struct{}), s.luns
	defer close(gaveWay)
	s.chores.Go(func() {
		next, err := s.prepare(p, served)
		select {
		case done <- result{next, err}:
		case <-gaveWay:
			if err == nil {
				_ = next.abandon() // the reload has its error
			}
		}
	})
	var hangups <-chan os.Signal
	var reloads <-chan chan<- report
	for late := time.After(s.patience()); s.overtaker == nil; {
		select {
		case r := <-done:
			return r.next, r.err
		case <-ctx.Done():
			return nil, errStopping
		case <-late:
			s.log.Warnf("the reload waits for the files of a new LUN; another reload would take its place")
			hangups, reloads = s.options.Hangups, s.reloads
		case <-hangups:
			s.overtaker = unheard()
		case s.overtaker = <-reloads:
		}
	}
	return nil, errors.New("another reload came while this one waited for the files of a new LUN")
}

func (s *server) remove(l *lun, drain func()) error {
	err := l.close(drain)
	s.mu.Lock()
	delete(s.departing, l)
	s.mu.Unlock()
	if err != nil {
		return fmt.Errorf("LUN %d was removed, and did not close cleanly: %w", l.number, err)
	}
	s.log.Infof("LUN %d is removed, and %s is synced and closed", l.number, l.Path())
	return nil
}

// do runs each LUN's chore on a goroutine of its own, so that a disk that hangs holds up no other.
func (s *server) do(ctx context.Context, chores map[int]func() error) (err error) {
	type outcome struct {
		number int
		err    error
	}
	done := make(chan outcome, len(chores))
	for number, chore := range chores {
		s.chores.Go(func() {
			err := chore()
			if err != nil {
				s.log.Errorf("%v", err)
			}
			done <- outcome{number, err}
		})
	}
	for late := time.After(s.patience()); len(chores) > 0; {
		select {
		case o := <-done:
			delete(chores, o.number)
			err = errors.Join(err, o.err)
		case <-ctx.Done():
			return err
		case <-late:
			for _, number := range slices.Sorted(maps.Keys(chores)) {
				s.log.Warnf("LUN %d waits for its files; the reload goes on without it", number)
			}
			return err
		}
	}
	return err
}
