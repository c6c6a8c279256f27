package rundir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/logging"
)

// Env names the variable that overrides the runtime folder.
const Env = "ISERCTL_RUNTIME_DIR"

// Dir is the absolute path of a runtime folder, which need not exist yet.
type Dir string

// System is root's runtime folder, and the one that the systemd units and udev use.
const System Dir = "/run/iserctl"

// Default returns the runtime folder of the current user.
func Default() (Dir, error) {
	path, err := filepath.Abs(defaultPath(os.Getenv, os.Geteuid()))
	return Dir(path), err
}

func defaultPath(getenv func(string) string, uid int) string {
	xdg := getenv("XDG_RUNTIME_DIR")
	switch {
	case getenv(Env) != "":
		return getenv(Env)
	case uid == 0:
		return string(System)
	case filepath.IsAbs(xdg):
		return filepath.Join(xdg, "iserctl")
	}
	// Not $TMPDIR: a cron job and a shell must find the same attachments.
	return fmt.Sprintf("/tmp/iserctl-%d", uid)
}

// Environ returns the environment for a process that is to use d, without CHAP credentials.
func (d Dir) Environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, option.EnvPrefix) })
	if state := os.Getenv(StateDirEnv); state != "" { // the process may have another working folder
		state, _ = filepath.Abs(state)
		env = append(env, StateDirEnv+"="+state)
	}
	return append(env, Env+"="+string(d))
}

// Create makes the folder if need be, and returns it by its real name, which
// goes into the ISID.
func (d Dir) Create() (Dir, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return "", fmt.Errorf("create the runtime folder: %w; set %s to a folder of your own", err, Env)
	}
	return d.Resolve()
}

// Resolve returns the folder's real name, unless someone else could plant a
// record or a socket in it.
func (d Dir) Resolve() (Dir, error) {
	link, err := os.Lstat(string(d))
	if err != nil {
		return "", err
	}
	path, err := filepath.EvalSymlinks(string(d))
	if err != nil {
		return "", err
	}
	folder, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	owner := func(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
	switch uid := os.Geteuid(); {
	case owner(folder) != uid || (owner(link) != uid && owner(link) != 0):
		return "", exit.Errorf(exit.Permission, "the runtime folder %s belongs to another user; set %s to a folder of your own", d, Env)
	case folder.Mode().Perm()&0o022 != 0:
		return "", exit.Errorf(exit.Permission, "others can write to the runtime folder %s; take that away with chmod go-w, or set %s to a private folder", d, Env)
	}
	return Dir(path), nil
}

// Files is the common beginning of the paths of one attachment's files.
type Files string

// Of returns the files of the attachment of u, which need not exist.
func (d Dir) Of(u connect.URL) Files {
	sum := sha256.Sum256([]byte(u.Key()))
	return Files(filepath.Join(string(d), fmt.Sprintf("%x", sum[:8])))
}

var lockOrRecord = regexp.MustCompile(`^([0-9a-f]{16})\.(lock|json)$`)

// All returns the attachments that have files in d, alive or not.
func (d Dir) All() ([]Files, error) {
	d, err := d.Resolve()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(string(d))
	var all []Files
	for _, f := range files {
		if m := lockOrRecord.FindStringSubmatch(f.Name()); m != nil {
			all = append(all, Files(filepath.Join(string(d), m[1])))
		}
	}
	return slices.Compact(all), err
}

// Dir returns the runtime folder.
func (files Files) Dir() Dir { return Dir(filepath.Dir(string(files))) }

// LockPath returns the path of the lock.
func (files Files) LockPath() string { return string(files) + ".lock" }

// SocketPath returns the path of the control socket.
func (files Files) SocketPath() string { return string(files) + ".sock" }

// LogPath returns the path of the log.
func (files Files) LogPath() string { return string(files) + ".log" }

func (files Files) recordPath() string  { return string(files) + ".json" }
func (files Files) optionsPath() string { return string(files) + optionsSuffix }

// clear removes every file but the lock, which the caller holds.
func (files Files) clear() error {
	var errs []error
	kept, _ := files.KeptOptions()
	for _, path := range []string{
		files.tagPath(kept.SavedAs),
		files.SocketPath(), files.LogPath(), files.LogPath() + logging.OlderSuffix,
		files.optionsPath() + safefile.DraftSuffix, files.optionsPath(), files.recordPath() + safefile.DraftSuffix, files.recordPath(),
	} {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Place marks the attachment's device or socket, as r knows it.
func (files Files) Place(r record.Record) frontend.Place {
	return frontend.Place{ID: files.ID(), RuntimeDir: string(files.Dir()), Path: r.Device, Owner: r.DeviceOwner}
}

// ID is that of the attachment's Place.
func (files Files) ID() string {
	sum := sha256.Sum256([]byte(files))
	return fmt.Sprintf("iserctl-%x", sum[:16])
}
