package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A session that was not logged out can deliver a write long after its process, its
// record and even its machine's boot have ended. So an attachment names its sessions
// in a file before its first write, and removes that once no write is in doubt. The
// next login to the volume fences what such files name.

// StateDirEnv names the variable that overrides the folder of the session files.
const StateDirEnv = "ISERCTL_STATE_DIR"

const sessionsVersion = 1

// sessionFile is stored as JSON. Fields may be added, but never change their meaning.
type sessionFile struct {
	Version       int      `json:"version"`
	Slot          slot     `json:"attachment"`
	URL           string   `json:"url"`
	Portals       []string `json:"portals,omitzero"` // after the URL's
	Provider      string   `json:"provider"`
	InitiatorName string   `json:"initiator_name"`
	ISID          string   `json:"isid"`
	Queues        int      `json:"queues"`
	Identity      string   `json:"identity"`
	Serial        string   `json:"serial"`
}

func (s slot) sessionsOf(r record) sessionFile {
	return sessionFile{
		Version: sessionsVersion, Slot: s, URL: r.URL, Portals: strings.Fields(r.Settings.Text("portals")), Provider: r.Provider,
		InitiatorName: r.InitiatorName, ISID: r.ISID, Queues: max(r.Queues, 1), Identity: r.Identity, Serial: r.Serial,
	}
}

func parseSessions(text []byte) (f sessionFile, old connect.Earlier, err error) {
	if err := json.Unmarshal(text, &f); err != nil {
		return f, old, err
	}
	u, urlErr := option.ParseURL(f.URL)
	isid, isidErr := connect.ParseISID(f.ISID)
	if err := errors.Join(urlErr, isidErr, connect.CheckName(f.InitiatorName)); err != nil {
		return f, old, err
	}
	if f.Version != sessionsVersion || f.Queues < 1 || f.Queues > lun.MaxQueues || len(f.Portals) >= lun.MaxPaths {
		return f, old, errors.New("its version or its number of queues or portals is out of range")
	}
	return f, connect.Earlier{
		Sessions: lun.Sessions{InitiatorName: f.InitiatorName, ISID: isid, Queues: f.Queues},
		Scheme:   u.Scheme, Provider: f.Provider, Portals: append([]string{u.Portal}, f.Portals...),
	}, nil
}

func stateDir(getenv func(string) string, uid int) string {
	switch xdg, home := getenv("XDG_STATE_HOME"), getenv("HOME"); {
	case getenv(StateDirEnv) != "":
		return getenv(StateDirEnv)
	case uid == 0:
		return "/var/lib/iserctl"
	case filepath.IsAbs(xdg):
		return filepath.Join(xdg, "iserctl")
	case filepath.IsAbs(home):
		return filepath.Join(home, ".local/state/iserctl")
	}
	return ""
}

// sessionDirs returns where session files may lie, the better place first.
func (s slot) sessionDirs() []string {
	if dir := stateDir(os.Getenv, os.Geteuid()); dir != "" {
		return []string{dir, s.dir()}
	}
	return []string{s.dir()}
}

// sessionsPrefix begins the names of the files for u's target and LUN, on whatever portal.
func sessionsPrefix(u connect.URL) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", strings.ToLower(u.Target), u.LUN))
	return fmt.Sprintf("%x-", sum[:8])
}

func (s slot) sessionsName(u connect.URL) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%s%x.sessions", sessionsPrefix(u), sum[:8])
}

// write needs no draft: the sessions of an older file have been fenced by now.
func (f sessionFile) write(dir string) (path string, err error) {
	u, err := option.ParseURL(f.URL)
	if err != nil {
		return "", err
	}
	text, _ := json.MarshalIndent(f, "", "  ") // it holds only text and numbers
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(dir, f.Slot.sessionsName(u)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	_, err = file.Write(append(text, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// rescueSessions keeps the sessions in a dead process's record, which is about to go,
// unless that process has done so itself. It stays clear of the state folder, which may
// lie on the very device that has no server.
func (s slot) rescueSessions(r record) error {
	if r.SessionsKept || r.Fenced || r.ReadOnly || r.BlockSize == 0 {
		return nil
	}
	_, err := s.sessionsOf(r).write(s.dir())
	return err
}

// readSessionFiles returns those for u's target and LUN, by path.
func (s slot) readSessionFiles(u connect.URL) map[string][]byte {
	texts := map[string][]byte{}
	for _, dir := range s.sessionDirs() {
		files, _ := os.ReadDir(dir) // what cannot be read could not be written either
		for _, file := range files {
			if path := filepath.Join(dir, file.Name()); strings.HasPrefix(file.Name(), sessionsPrefix(u)) {
				if text, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
					texts[path] = text
				}
			}
		}
	}
	return texts
}

// stateTimeout is how long a takeover waits for the state folder, which may lie on the device that waits for it.
const stateTimeout = 2 * time.Second

// fenceEarlier ends the sessions that earlier attachments of the volume have left, and returns their files.
func (a *attachment) fenceEarlier(ctx context.Context, opts *option.Login, disk *lun.Disk) (done []string, err error) {
	read := make(chan map[string][]byte, 1)
	go func() { read <- a.slot.readSessionFiles(opts.URL) }()
	var late <-chan time.Time
	if a.heritage != nil && a.heritage.Frontend.IsDevice() {
		late = time.After(stateTimeout)
	}
	var files map[string][]byte
	select {
	case files = <-read:
	case <-late:
	}
	for path, text := range files {
		ours := filepath.Base(path) == a.slot.sessionsName(opts.URL)
		if ours && a.heritage != nil { // its record has served for the fence
			done = append(done, path)
			continue
		}
		old, applies := a.toFence(text, ours, opts, disk.Info())
		if !applies {
			continue
		}
		log := a.log.WithFields(logrus.Fields{"isid": fmt.Sprintf("%x", old.ISID), "queues": old.Queues, "file": path})
		switch err := option.Explain(opts.Fence(ctx, disk, old)); {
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
func (a *attachment) toFence(text []byte, ours bool, opts *option.Login, info lun.Info) (old connect.Earlier, applies bool) {
	f, old, err := parseSessions(text)
	switch {
	case err != nil && ours:
		a.log.WithError(err).Warn("the session file is damaged, so every queue's session is fenced")
		info.Sessions.Queues = lun.MaxQueues
		return connect.Earlier{Sessions: info.Sessions, Scheme: opts.URL.Scheme, Portals: opts.Portals}, true
	case err != nil: // its process may be writing it
		return old, false
	case ours || f.Slot == a.slot:
		return old, true
	}
	// With an identity that others have too, a reset here may do nothing for the volume there.
	old.NoReset = info.Identity == "" || stockid.Of(info.Vendor, info.Identity, info.Serial) != nil
	return old, f.Identity == info.Identity && f.Serial == info.Serial && !f.Slot.isTaken()
}

// keepSessions writes the attachment's session file, in place of those that are done with.
func (a *attachment) keepSessions(r record, done []string) {
	for _, path := range done {
		a.removeSessions(path)
	}
	if r.ReadOnly {
		return
	}
	for _, dir := range a.slot.sessionDirs() {
		path, err := a.slot.sessionsOf(r).write(dir)
		if err == nil {
			a.sessionsPath = path
			return
		}
		a.log.WithError(err).Warnf("the session file is not kept in %s; set %s to a folder of your own that outlives a reboot", dir, StateDirEnv)
	}
}

func (a *attachment) removeSessions(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		a.log.WithError(err).Warn("the next login will fence these sessions once more")
	}
}
