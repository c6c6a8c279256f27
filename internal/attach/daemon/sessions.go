package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// stateTimeout is how long a takeover waits for the state folder, which may lie on the device that waits for it.
const stateTimeout = 2 * time.Second

// fenceEarlier ends the sessions that earlier attachments of the volume have left, and returns their files.
func (a *attachment) fenceEarlier(ctx context.Context, disk *lun.Disk) (done []string, err error) {
	read := make(chan map[string][]byte, 1)
	go func() { read <- a.files.ReadSessionFiles(a.opts.URL) }()
	var late <-chan time.Time
	if a.predecessor != nil && a.predecessor.Frontend.IsDevice() {
		late = time.After(stateTimeout)
	}
	var files map[string][]byte
	select {
	case files = <-read:
	case <-late:
	}
	for path, text := range files {
		ours := filepath.Base(path) == a.files.SessionsName(a.opts.URL)
		if ours && a.predecessor != nil { // its record has served for the fence
			done = append(done, path)
			continue
		}
		old, applies := a.toFence(text, ours, disk.Info())
		if !applies {
			continue
		}
		log := a.log.WithFields(logrus.Fields{"isid": fmt.Sprintf("%x", old.ISID), "queues": old.Queues, "file": path})
		switch err := option.Explain(a.opts.Fence(ctx, disk, old)); {
		case err == nil:
			log.Info("fenced the sessions of an earlier attachment")
			done = append(done, path)
		case old.NoReset:
			log.WithError(err).Warn("sessions to a LUN with this identity were not fenced; if its server is gone, remove the file")
		default:
			return nil, fmt.Errorf("%w; if the target has none of those sessions any more, remove %s", err, path)
		}
	}
	return done, nil
}

// toFence reports whether a session file names sessions to this volume that no process has.
func (a *attachment) toFence(text []byte, ours bool, info lun.Info) (old connect.Earlier, applies bool) {
	f, old, err := rundir.ParseSessions(text)
	switch {
	case err != nil && ours:
		a.log.WithError(err).Warn("the session file is damaged, so every queue's session is fenced")
		info.Sessions.Queues = lun.MaxQueues
		return connect.Earlier{Earlier: lun.Earlier{Sessions: info.Sessions}, Scheme: a.opts.URL.Scheme, Portals: a.opts.Portals}, true
	case err != nil: // its process may be writing it
		return old, false
	case ours || f.Files == a.files:
		return old, true
	}
	// With an identity that others have too, a reset here may do nothing for the volume there.
	old.NoReset = info.Identity == "" || stockid.Of(info.Vendor, info.Identity, info.Serial) != nil
	return old, f.Identity == info.Identity && f.Serial == info.Serial && !f.Files.IsTaken()
}

// keepSessions writes the attachment's session file, in place of those that are done with.
func (a *attachment) keepSessions(r record.Record, done []string) {
	for _, path := range done {
		a.removeSessions(path)
	}
	if r.ReadOnly {
		return
	}
	for _, dir := range a.files.SessionDirs() {
		path, err := a.files.SessionsOf(r).Write(dir)
		if err == nil {
			a.sessionsPath = path
			return
		}
		a.log.WithError(err).Warnf("the session file is not kept in %s; set %s to a folder of your own that outlives a reboot", dir, rundir.StateDirEnv)
	}
}

func (a *attachment) removeSessions(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.log.WithError(err).Warn("the next login will fence these sessions once more")
	}
}
