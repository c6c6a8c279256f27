package repair

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

const logoutTimeout = 2 * time.Second

// session is the one on which a repair writes to a LUN that is not attached.
type session struct {
	disk    *lun.Disk
	file    string // the session file
	unwatch func() bool
}

// openSession logs in, and writes the file by which any later login fences the session.
func openSession(ctx context.Context, dir rundir.Dir, opts connect.Options) (*session, error) {
	opts.ReadOnly, opts.ISID, opts.Queues, opts.PathPolicy = false, "", 1, connect.PathFailover
	disk, err := option.Open(ctx, opts, connect.Hooks{})
	if err != nil {
		return nil, err
	}
	s := &session{disk: disk}
	s.unwatch = context.AfterFunc(ctx, s.logOut) // only that takes a write back from a target that has hung
	if err = exit.With(exit.Transport, disk.StopRecovery()); err == nil {
		err = s.announce(dir, opts)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) announce(dir rundir.Dir, opts connect.Options) (err error) {
	info := s.disk.Info()
	r := record.Record{Status: record.Status{
		URL: opts.URL.String(), Provider: opts.Provider, InitiatorName: info.Sessions.InitiatorName, ISID: hex.EncodeToString(info.Sessions.ISID[:]),
	}}
	r.Describe(info)
	// A login spares the sessions of an attachment whose lock is held. Nobody has this one's.
	files := rundir.Files(filepath.Join(string(dir), "repair-"+r.ISID))
	f := files.SessionsOf(r)
	f.Bind, f.Portals = opts.URL.Bind, opts.Portals
	for _, place := range files.SessionDirs() {
		if s.file, err = f.Write(place); err == nil {
			return nil
		}
	}
	return fmt.Errorf("write the session file, by which a login would stop the repair: %w; set %s to a folder of your own", err, rundir.StateDirEnv)
}

// isAnnounced is false once a login has fenced the session, or the session has ended by itself.
func (s *session) isAnnounced() bool {
	_, err := os.Stat(s.file)
	return err == nil && s.disk.State() == lun.Running
}

func (s *session) logOut() {
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	_ = s.disk.Close(ctx) // each write that counts had FUA
}

// close leaves the file to the next login if a write is in doubt.
func (s *session) close() {
	s.unwatch()
	if s.logOut(); s.disk.Info().Fenced && s.file != "" {
		_ = os.Remove(s.file) // or else the next login fences a session that is gone
	}
}
