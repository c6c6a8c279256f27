package boot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/signal"
	"reflect"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/daemon"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
)

const (
	// tryFor is how long Serve begins new tries. The boot waits for it, so it is
	// enough for a link that comes up late, and no more.
	tryFor = 10 * time.Second
	// The pause between two tries doubles.
	firstPause = 250 * time.Millisecond
)

// Restore brings a saved attachment back, by its unit if it has one.
func (s Site) Restore(ctx context.Context, r saved.Attachment) (record.Status, error) {
	if s.hasUnits() && !s.servesSocket(ctx, r.Options.URL) {
		return s.startUnit(ctx, r.Name, r.Options.URL)
	}
	opts, err := s.resolve(r)
	if err != nil {
		return record.Status{}, err
	}
	status, err := attach.Login(ctx, s.Runtime, opts)
	if err != nil {
		err = fmt.Errorf("%s: %w", r.Name, err)
	}
	return status, err
}

func (s Site) resolve(r saved.Attachment) (option.Login, error) {
	path := s.Saved.Path(r.Name)
	if r.Problem != nil {
		return r.Options, r.Problem
	}
	warnings, err := r.Options.Resolve()
	if err != nil {
		return r.Options, fmt.Errorf("%s: %w", path, err)
	}
	if r.Exposed {
		warnings = append(warnings, "other users can read its secret; take that away with chmod 600")
	}
	for _, warning := range warnings {
		s.Warn(path + ": " + warning)
	}
	return r.Options, nil
}

// Serve is daemon.Serve for a saved attachment, as a service manager wants it. It tries for
// a while, takes the disk from any other process, and tells systemd when that works.
func (s Site) Serve(ctx context.Context, name string, console io.Writer, ready func(record.Status) error) error {
	waiting, stop := signal.NotifyContext(ctx, daemon.ReleaseSignal)
	defer stop()
	serve := func(opts option.Login) (served bool, err error) {
		err = daemon.Serve(ctx, s.Runtime, opts, console, func(status record.Status) error {
			served = true
			if _, err := systemd.SdNotify(false, systemd.SdNotifyReady+"\nSTATUS=attached as "+status.Device); err != nil {
				s.Warn("systemd was not told that the disk is ready: " + err.Error())
			}
			return ready(status)
		})
		return served, err
	}
	s.Warn = onceEach(s.Warn)
	for deadline, pause := time.Now().Add(tryFor), firstPause; ; pause *= 2 {
		served, err := s.try(ctx, name, serve)
		switch code := exit.CodeOf(err); {
		case served || err == nil || code == exit.BadArgument || code == exit.NoSession:
			return err
		case waiting.Err() != nil:
			return nil
		case time.Now().After(deadline):
			return err
		}
		select {
		case <-waiting.Done():
			return nil
		case <-time.After(min(pause, time.Until(deadline))):
		}
	}
}

func onceEach(warn func(string)) func(string) {
	seen := map[string]bool{}
	return func(warning string) {
		if !seen[warning] {
			seen[warning] = true
			warn(warning)
		}
	}
}

// try logs in with the file as it is now. If that fails and its disk waits for a
// takeover, it uses the options that worked: an edit must not strand a mounted disk.
func (s Site) try(ctx context.Context, name string, serve func(option.Login) (served bool, err error)) (served bool, err error) {
	last, waiting := attach.Orphan(ctx, s.Runtime, name)
	opts, err := s.load(name)
	if err == nil && waiting && opts.URL.Key() != last.URL.Key() {
		err = fmt.Errorf("%s names another LUN than the one that is attached", s.Saved.Path(name))
	}
	if err == nil {
		served, err = serve(opts)
	}
	if served || err == nil || !waiting || ctx.Err() != nil || reflect.DeepEqual(opts, last) {
		return served, err
	}
	s.Warn(fmt.Sprintf("%v; taking the disk over with its earlier settings", err))
	return serve(last)
}

// load reads the saved attachment anew for each try, because the provider depends on devices that may have come since.
func (s Site) load(name string) (option.Login, error) {
	r, err := s.Saved.Load(name)
	if errors.Is(err, fs.ErrNotExist) {
		return r.Options, exit.With(exit.NoSession, err)
	} else if err != nil {
		return r.Options, err
	}
	r.Options.SavedAs = name
	return s.resolve(r)
}
