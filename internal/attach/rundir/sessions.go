package rundir

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A session that was not logged out can deliver a write long after its process, its
// record and even its machine's boot have ended. So an attachment names its sessions
// in a file before its first write, and removes that once no write is in doubt. The
// next login to the volume fences what such files name.

// StateDirEnv names the variable that overrides the folder of the session files.
const StateDirEnv = "ISERCTL_STATE_DIR"

const sessionsVersion = 1

// SessionFile is stored as JSON. Fields may be added, but never change their meaning.
type SessionFile struct {
	Version       int      `json:"version"`
	Files         Files    `json:"attachment"`
	URL           string   `json:"url"`
	Bind          string   `json:"bind,omitzero"`    // the URL's
	Portals       []string `json:"portals,omitzero"` // after the URL's
	Provider      string   `json:"provider"`
	InitiatorName string   `json:"initiator_name"`
	ISID          string   `json:"isid"`
	Queues        int      `json:"queues"`
	Paths         int      `json:"paths,omitzero"` // as in lun.Sessions
	Identity      string   `json:"identity"`
	Serial        string   `json:"serial"`
}

// SessionsOf describes the sessions of the attachment that has r as its record.
func (files Files) SessionsOf(r record.Record) SessionFile {
	return SessionFile{
		Version: sessionsVersion, Files: files, URL: r.URL, Portals: strings.Fields(r.Settings.Text("portals")), Provider: r.Provider,
		InitiatorName: r.InitiatorName, ISID: r.ISID, Queues: max(r.Queues, 1), Identity: r.Identity, Serial: r.Serial,
		Bind: r.Settings.Text("bind"), Paths: r.Sessions().Paths,
	}
}

// ParseSessions reads a session file, and returns what a fence needs of it too.
func ParseSessions(text []byte) (f SessionFile, old connect.Earlier, err error) {
	if err := json.Unmarshal(text, &f); err != nil {
		return f, old, err
	}
	u, urlErr := option.ParseURL(f.URL)
	isid, isidErr := connect.ParseISID(f.ISID)
	if err := errors.Join(urlErr, isidErr, connect.CheckName(f.InitiatorName)); err != nil {
		return f, old, err
	}
	if f.Version != sessionsVersion || f.Queues < 1 || f.Queues > lun.MaxQueues || len(f.Portals) >= lun.MaxPaths || f.Paths != 0 && f.Paths != 1+len(f.Portals) {
		return f, old, errors.New("its version or its number of queues or portals is out of range")
	}
	portals := append([]string{u.Portal}, f.Portals...)
	if f.Bind != "" {
		portals[0] += "?bind=" + f.Bind
	}
	for _, text := range portals {
		if _, err := u.ParsePath(text); err != nil {
			return f, old, err
		}
	}
	return f, connect.Earlier{
		Earlier: lun.Earlier{Sessions: lun.Sessions{InitiatorName: f.InitiatorName, ISID: isid, Queues: f.Queues, Paths: f.Paths}},
		Scheme:  u.Scheme, Provider: f.Provider, Portals: portals, Target: u.Target, LUN: u.LUN,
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

// SessionDirs returns where session files may lie, the better place first.
func (files Files) SessionDirs() []string {
	if dir := stateDir(os.Getenv, os.Geteuid()); dir != "" {
		return []string{dir, string(files.Dir())}
	}
	return []string{string(files.Dir())}
}

// Write needs no draft: the sessions of an older file have been fenced by now.
func (f SessionFile) Write(dir string) (path string, err error) {
	u, err := option.ParseURL(f.URL)
	if err != nil {
		return "", err
	}
	text, _ := json.MarshalIndent(f, "", "  ") // it holds only text and numbers
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.OpenFile(filepath.Join(dir, f.name(u)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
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
func (files Files) rescueSessions(r record.Record) error {
	if r.SessionsKept || r.Fenced || r.ReadOnly || r.BlockSize == 0 {
		return nil
	}
	_, err := files.SessionsOf(r).Write(string(files.Dir()))
	return err
}
