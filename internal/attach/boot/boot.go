// Package boot joins saved attachments, running ones and systemd: it saves an
// attachment, brings saved ones back, and forgets them.
//
// The saved attachments alone say what comes back. No unit is ever enabled for one:
// iserctl.service starts an instance of iserctl@.service for each.
package boot

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Site is a user's folders, for one command. It reads that of the saved attachments at most once.
type Site struct {
	Runtime rundir.Dir
	Saved   saved.Dir
	// Warn may be called from several goroutines at once.
	Warn func(string)

	index *saved.Index
	// toldOfUnits keeps a command that saves many attachments from repeating itself.
	toldOfUnits *sync.Once
}

// DefaultSite returns that of the current user. After an error, a folder that was not found is empty.
func DefaultSite(warn func(string)) (Site, error) {
	runtime, err1 := rundir.Default()
	kept, err2 := saved.DefaultDir()
	return Site{runtime, kept, warn, kept.Index(), new(sync.Once)}, errors.Join(err1, err2)
}

// Save keeps an attachment. asked is what the user gave, and resolved what that came to.
func (s Site) Save(asked, resolved option.Login, status record.Status) (name string, err error) {
	// The secrets go into the saved attachment, since their file or variable may not be there at boot.
	asked.URL, asked.CHAPFile = resolved.URL, ""
	asked.Socket, asked.VhostSCSI, asked.VhostBlk = resolved.Socket, resolved.VhostSCSI, resolved.VhostBlk
	asked.Portals, asked.PortalSecrets, asked.Volume = resolved.Portals, resolved.PortalSecrets, status.Volume()
	r, earlier := saved.Attachment{Options: asked}, s.index.Find(asked.URL)
	if name, err = s.index.Put(r); err != nil {
		return "", fmt.Errorf("%s is attached, but not saved: %w", status.Device, err)
	}
	if len(earlier) > 0 {
		if keys := earlier[0].Differences(r); keys != nil {
			s.Warn(fmt.Sprintf("replaced the saved attachment %s, which differed in %s", name, strings.Join(keys, ", ")))
		}
	}
	if asked.Force {
		s.Warn("--force is saved too, so the LUN is attached at boot even if the kernel's initiator has it")
	}
	if !s.hasUnits() {
		s.toldOfUnits.Do(func() {
			s.Warn(fmt.Sprintf(`saved as %s, but no systemd unit restores it or any other saved disk; have "iserctl restore" run at boot`, s.Saved.Path(name)))
		})
	}
	return name, nil
}

// Persist logs in, saves the attachment, and hands it to its unit, so that it is
// restarted if it dies and outlives its filesystems at shutdown.
func (s Site) Persist(ctx context.Context, asked, resolved option.Login) (record.Status, error) {
	handOver := s.hasUnits() && !s.servesSocket(ctx, resolved.URL)
	status, err := attach.Login(ctx, s.Runtime, resolved)
	if err != nil {
		return status, err
	}
	name, err := s.Save(asked, resolved, status)
	if err != nil || !handOver {
		return status, err
	}
	if status, err = s.startUnit(ctx, name, resolved.URL); err != nil {
		err = fmt.Errorf("saved as %s, but %w", name, err)
	}
	return status, err
}

// servesSocket reports whether the LUN is attached as a socket, whose clients a hand-over would drop.
func (s Site) servesSocket(ctx context.Context, u connect.URL) bool {
	e, err := attach.Find(ctx, s.Runtime, u.String())
	return err == nil && e.Frontend != "" && !e.Frontend.IsDevice() && e.State != record.Dead
}

// NamesOf returns the saved names of attachments.
func (s Site) NamesOf(entries []attach.Entry) (names []string) {
	if len(entries) == 0 {
		return nil
	}
	kept, problems := s.index.List()
	for _, problem := range problems {
		s.Warn(problem.Error())
	}
	for _, e := range entries {
		if e.SavedAs != "" { // its saved attachment may have become unreadable
			names = append(names, e.SavedAs)
		}
	}
	attachmentOf := attach.ByLUN(entries)
	for _, r := range kept {
		if e, ok := attachmentOf(r.Options.URL); ok && r.Name != e.SavedAs {
			names = append(names, r.Name)
		}
	}
	return names
}

// Dismiss keeps the units of saved attachments from attaching them again, and with forget removes their files.
func (s Site) Dismiss(ctx context.Context, names []string, forget bool) error {
	var errs []error
	var units []string
	for _, name := range names {
		if units = append(units, unitOf(name)); forget {
			errs = append(errs, s.Saved.Remove(name))
		}
	}
	if units != nil && s.hasUnits() {
		errs = append(errs, systemctl(ctx, append([]string{"stop"}, units...)...))
		_ = systemctl(ctx, append([]string{"reset-failed"}, units...)...) // it fails for a unit that has not
	}
	return errors.Join(errs...)
}
