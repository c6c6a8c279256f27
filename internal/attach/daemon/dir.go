package daemon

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

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/logging"
)

// DirEnv names the variable that overrides the runtime folder.
const DirEnv = "ISERCTL_RUNTIME_DIR"

// Dir is the absolute path of a runtime folder, which need not exist yet.
type Dir string

// SystemDir is root's runtime folder, and the one that the systemd units and udev use.
const SystemDir Dir = "/run/iserctl"

// DefaultDir returns the runtime folder of the current user.
func DefaultDir() (Dir, error) {
	path, err := filepath.Abs(defaultPath(os.Getenv, os.Geteuid()))
	return Dir(path), err
}

func defaultPath(getenv func(string) string, uid int) string {
	xdg := getenv("XDG_RUNTIME_DIR")
	switch {
	case getenv(DirEnv) != "":
		return getenv(DirEnv)
	case uid == 0:
		return string(SystemDir)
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
	return append(env, DirEnv+"="+string(d))
}

// create makes the folder if need be, and returns it by its real name, which
// goes into the ISID.
func (d Dir) create() (Dir, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return "", fmt.Errorf("create the runtime folder: %w; set %s to a folder of your own", err, DirEnv)
	}
	return d.resolve()
}

// resolve returns the folder's real name, unless someone else could plant a
// record or a socket in it.
func (d Dir) resolve() (Dir, error) {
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
		return "", exit.Errorf(exit.Permission, "the runtime folder %s belongs to another user; set %s to a folder of your own", d, DirEnv)
	case folder.Mode().Perm()&0o022 != 0:
		return "", exit.Errorf(exit.Permission, "others can write to the runtime folder %s; take that away with chmod go-w, or set %s to a private folder", d, DirEnv)
	}
	return Dir(path), nil
}

// slot is the common beginning of the paths of one attachment's files.
type slot string

func (d Dir) slot(u connect.URL) slot {
	sum := sha256.Sum256([]byte(u.Key()))
	return slot(filepath.Join(string(d), fmt.Sprintf("%x", sum[:8])))
}

var slotFile = regexp.MustCompile(`^([0-9a-f]{16})\.(lock|json)$`)

// slots returns the attachments that have files in d, alive or not.
func (d Dir) slots() ([]slot, error) {
	d, err := d.resolve()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	files, err := os.ReadDir(string(d))
	var slots []slot
	for _, f := range files {
		if m := slotFile.FindStringSubmatch(f.Name()); m != nil {
			slots = append(slots, slot(filepath.Join(string(d), m[1])))
		}
	}
	return slices.Compact(slots), err
}

func (s slot) dir() string         { return filepath.Dir(string(s)) }
func (s slot) lockPath() string    { return string(s) + ".lock" }
func (s slot) socketPath() string  { return string(s) + ".sock" }
func (s slot) recordPath() string  { return string(s) + ".json" }
func (s slot) optionsPath() string { return string(s) + ".options" }
func (s slot) logPath() string     { return string(s) + ".log" }

// clear removes every file but the lock, which the caller holds.
func (s slot) clear() error {
	var errs []error
	for _, path := range []string{
		s.socketPath(), s.logPath(), s.logPath() + logging.OlderSuffix,
		s.optionsPath() + draftSuffix, s.optionsPath(), s.recordPath() + draftSuffix, s.recordPath(),
	} {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// place marks the slot's device or socket, as r knows it.
func (s slot) place(r record) frontend.Place {
	sum := sha256.Sum256([]byte(s))
	return frontend.Place{ID: fmt.Sprintf("iserctl-%x", sum[:16]), RuntimeDir: s.dir(), Path: r.Device, Owner: r.DeviceOwner}
}

func (s slot) id() string { return s.place(record{}).ID }
