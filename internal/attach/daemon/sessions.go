package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	go func() { read <- a.files.ReadSessionFiles(a.opts.Paths(), ownIdentity(disk.Info())) }()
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
		ours := a.files.OwnsSessionFile(a.opts.URL, path)
		if ours && a.predecessor != nil { // its record has served for the fence
			done = append(done, path)
			continue
		}
		sets := a.toFence(text, ours, disk.Info())
		if sets == nil {
			continue
		}
		old := sets[0]
		log := a.log.WithFields(logrus.Fields{"isid": fmt.Sprintf("%x", old.ISID), "queues": old.Queues, "file": path})
		switch err := option.Explain(a.opts.Fence(ctx, disk, sets...)); {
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

// toFence returns the sessions that a file names, if they lead to this volume and no process has them.
func (a *attachment) toFence(text []byte, ours bool, info lun.Info) []connect.Earlier {
	f, old, err := rundir.ParseSessions(text)
	switch {
	case err != nil && ours:
		a.log.WithError(err).Warn("the session file is damaged, so every queue's session is fenced")
		return a.opts.Unknown(info.Sessions)
	case err != nil: // its process may be writing it
		return nil
	case ours || f.Files == a.files:
		return []connect.Earlier{old}
	case !stockid.OneVolume(info.Vendor, info.Identity, info.Serial, f.Identity, f.Serial) || f.Files.IsTaken():
		return nil
	}
	// With an identity that others have too, a reset here may do nothing for the volume there.
	old.NoReset = ownIdentity(info) == ""
	return []connect.Earlier{old}
}

// ownIdentity returns the LUN's identity, unless other volumes may have it too.
func ownIdentity(info lun.Info) string {
	if stockid.Of(info.Vendor, info.Identity, info.Serial) != nil {
		return ""
	}
	return info.Identity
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
