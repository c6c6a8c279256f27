package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/target/vfs"
)

// stateAttr is on an image whose side files are in a state folder, so that a start
// with another folder, or with none, does not make a second set. It holds their base
// and the image's own path, with a NUL between.
const stateAttr = "user.iserctl.state"

// site is where a LUN is.
type site struct {
	imagePath string // with a link followed
	base      string // of the side files: each adds its suffix
	device    *vfs.Device
}

func (s site) beside() bool { return s.base == s.imagePath }

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._]+`)

// stateBase names the side files of what key identifies. The label is for people.
func stateBase(dir, label, key string) string {
	label = strings.Trim(notInNames.ReplaceAllString(label, "-"), "-.")
	return filepath.Join(realPath(dir), fmt.Sprintf("%.100s-%.8x", label, hashOf(key)))
}

func realPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if parent := filepath.Dir(path); parent != path { // a folder that is yet to be made must not change its name then
		path = filepath.Join(realPath(parent), filepath.Base(path))
	}
	return safefile.RealPath(path)
}

// hasSet reports whether a LUN has its side files at base.
func hasSet(fsys vfs.FS, base string) bool {
	_, noMeta := fsys.Size(base + metaSuffix)
	_, noTuples := fsys.Size(base + tuplesSuffix)
	return noMeta == nil || noTuples == nil
}

// locateFile finds the side files of a regular file, which need not exist yet. Those
// that lie beside it stay there, so that one state folder suits any mix of LUNs.
func locateFile(image string, o Options) (site, error) {
	s := site{imagePath: image, base: image}
	if o.StateDir == "" {
		return s, nil
	}
	whole := realPath(image)
	inState := stateBase(o.StateDir, filepath.Base(whole), whole)
	switch beside := hasSet(o.FS, image); {
	case beside && hasSet(o.FS, inState):
		return s, twoSetsError(image, image, inState)
	case !beside:
		s.base = inState
	}
	return s, nil
}

func twoSetsError(image, one, other string) error {
	return badOption("%s has two sets of side files, %s.* and %s.*; remove the one that is out of date", image, one, other)
}

func parseStateAttr(b []byte) (base, image string, ok bool) {
	base, image, ok = strings.Cut(string(b), "\x00")
	return base, image, ok && filepath.IsAbs(base) && filepath.IsAbs(image)
}

func (l *LUN) claimed() []byte {
	b := make([]byte, 2*unix.PathMax)
	n, _ := l.image.Attr(stateAttr, b) // most images have none
	return b[:max(n, 0)]
}

// checkClaim refuses an image that has its side files somewhere else.
func (l *LUN) checkClaim() error {
	base, owner, ok := parseStateAttr(l.claimed())
	if !ok || realPath(base) == realPath(l.base) {
		return nil
	}
	if id := l.fs.Identify(owner).File; id != "" && id != l.fs.Identify(l.imagePath).File {
		return nil // this is a copy, which has taken the attribute along
	}
	switch here := hasSet(l.fs, l.base); {
	case here && hasSet(l.fs, base):
		return twoSetsError(l.path, base, l.base)
	case here: // they were moved
		return nil
	}
	fix := fmt.Sprintf("rename them to %s.*", l.base)
	if owner == realPath(l.imagePath) {
		fix = fmt.Sprintf("give --state-dir %s, or %s", shell.Word(filepath.Dir(base)), fix)
	}
	return badOption("%s has its side files at %s.*; %s. If they are lost, run: %s",
		l.path, base, fix, shell.Command("setfattr", "-x", stateAttr, l.imagePath))
}

// claim makes the image's attribute say where its side files are.
func (l *LUN) claim(warnf func(string, ...any)) {
	var want []byte
	if !l.beside() {
		want = []byte(l.base + "\x00" + realPath(l.imagePath))
	}
	if l.device != nil || bytes.Equal(l.claimed(), want) {
		return
	}
	// Nobody writes an image that is out of reach, so a second set would do no harm.
	err := l.image.SetAttr(stateAttr, want)
	if err != nil && want != nil && (!l.readOnly || !errors.Is(err, unix.EROFS) && !errors.Is(err, fs.ErrPermission)) {
		warnf("cannot note in an extended attribute of %s where its side files are (%v); "+
			"always serve it with this --state-dir, or it gets a second set", l.path, err)
	}
}
