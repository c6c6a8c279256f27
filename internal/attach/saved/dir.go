// Package saved keeps the attachments that are to outlive a reboot, one TOML
// file each. docs/files.md describes the format.
package saved

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/base/textfile"
	"github.com/iserctl/iserctl/internal/connect"
)

const (
	// DirEnv names the variable that overrides the folder.
	DirEnv = "ISERCTL_CONFIG_DIR"
	// SystemDir is root's folder, and the one that the systemd units read.
	SystemDir Dir = "/etc/iserctl"

	// Suffix ends the name of a saved attachment's file.
	Suffix = ".toml"
)

// Dir is the absolute path of a folder of saved attachments, which need not exist yet.
type Dir string

// DefaultDir returns the folder of the current user.
func DefaultDir() (Dir, error) {
	path := os.Getenv(DirEnv)
	if path == "" && os.Geteuid() == 0 {
		return SystemDir, nil
	} else if path == "" {
		base, err := os.UserConfigDir()
		if err != nil {
			return "", fmt.Errorf("find the folder of saved attachments: %w; set %s", err, DirEnv)
		}
		path = filepath.Join(base, "iserctl")
	}
	path, err := filepath.Abs(path)
	return Dir(path), err
}

// Path returns the file of the saved attachment with that name.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name+Suffix) }

// Load reads one saved attachment. Its errors name the file, and the line if there is one.
func (d Dir) Load(name string) (Attachment, error) {
	path := d.Path(name)
	if !IsName(name) {
		return Attachment{}, exit.Errorf(exit.BadArgument, "%s: a saved attachment's name is up to 200 letters, digits, dots, _ and -, and begins with a letter or digit", path)
	}
	content, mode, err := textfile.Read(path)
	if err != nil {
		return Attachment{}, err
	}
	r, err := decode(path, content)
	r.Name, r.Exposed = name, mode&0o077 != 0 && slices.ContainsFunc(r.Options.Paths(), func(p connect.URL) bool { return p.CHAP.Secret.IsSet() })
	return r, exit.With(exit.BadArgument, err)
}

// List returns the saved attachments in d by name, and what is wrong with the other files.
func (d Dir) List() (kept []Attachment, problems []error) {
	files, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, []error{err}
	}
	for _, f := range files {
		name, ok := strings.CutSuffix(f.Name(), Suffix)
		if !ok || strings.HasPrefix(name, ".") { // a draft, or an editor's file
			continue
		}
		if r, err := d.Load(name); err == nil {
			kept = append(kept, r)
		} else {
			problems = append(problems, err)
		}
	}
	return kept, problems
}

// Put is Index.Put for one attachment.
func (d Dir) Put(r Attachment) (name string, err error) { return d.Index().Put(r) }

// freeName returns the name for a LUN that was not saved, unless a file that must stay has it.
func (d Dir) freeName(u connect.URL) (string, error) {
	name := nameFor(u)
	if _, err := os.Lstat(d.Path(name)); err != nil {
		return name, nil // if it is there after all, the write tells why it cannot be reached
	}
	r, err := d.Load(name)
	if err == nil && r.Options.URL.Key() == u.Key() { // another command has saved it meanwhile
		return name, nil
	} else if err == nil {
		err = fmt.Errorf("%s is the saved attachment of another LUN", d.Path(name))
	}
	return "", fmt.Errorf("%w; it was not replaced, so mend, rename or remove it first", err)
}

func (d Dir) write(r Attachment) error {
	content, err := encode(r)
	if err != nil {
		return err
	}
	if err = os.MkdirAll(string(d), 0o700); err == nil {
		err = safefile.ReplaceDurably(d.Path(r.Name), content)
	}
	if err != nil {
		return fmt.Errorf("save the attachment: %w", err)
	}
	return nil
}

// Remove forgets a saved attachment.
func (d Dir) Remove(name string) error {
	if err := os.Remove(d.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.sync()
}

func (d Dir) sync() error {
	f, err := os.Open(string(d))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
