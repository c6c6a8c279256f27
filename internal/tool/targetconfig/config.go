// Package targetconfig reads the target's configuration file, which docs/target-service.md describes.
package targetconfig

import (
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/base/textfile"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// version rises when an older reader would misunderstand a file. A new key
// does not need that, since a reader refuses a key that it does not know.
const version = 1

// The limits of a target.
const (
	MaxLUNs        = 1024
	MaxConnections = 4096
)

// Config is what a target serves, and how.
type Config struct {
	Settings
	LUNs []LUN
	Source
}

// Settings are about the whole target. Each has a flag of the same name.
type Settings struct {
	Name           string
	Listen         string
	TCPListen      string // empty for no plain iSCSI
	Provider       string
	CHAPFile       string
	NoAuth         bool
	MaxConnections int
	StateDir       string
}

// LUN is one disk. A zero size or format was not given.
type LUN struct {
	Number    int
	Path      string
	Create    bool
	Size      size.Bytes
	BlockSize int
	PIType    *pi.Type
	ReadOnly  bool
	Protect   bool
	StateDir  string
	Users     []string // nil for everyone
	Source
}

// Keys may be added to these two, but never change their meaning.

func (s *Settings) keys() keys {
	return keys{
		"version":         number{new(int), version, version},
		"name":            text{&s.Name},
		"listen":          text{&s.Listen},
		"tcp_listen":      text{&s.TCPListen},
		"provider":        text{&s.Provider},
		"chap_file":       path{&s.CHAPFile},
		"no_auth":         toggle{&s.NoAuth},
		"max_connections": number{&s.MaxConnections, 1, MaxConnections},
		"state_dir":       path{&s.StateDir},
	}
}

func (l *LUN) keys() keys {
	return keys{
		"number":     number{&l.Number, 0, scsi.MaxLUNNumber},
		"path":       path{&l.Path},
		"create":     toggle{&l.Create},
		"size":       byteCount{&l.Size},
		"block_size": blockSize{&l.BlockSize},
		"pi_type":    piType{&l.PIType},
		"read_only":  toggle{&l.ReadOnly},
		"protect":    toggle{&l.Protect},
		"state_dir":  path{&l.StateDir},
		"users":      names{&l.Users},
	}
}

// Keys lists every key with its kind of value.
func Keys() (list []string) {
	for prefix, table := range map[string]keys{"": new(Settings).keys(), lunTable + ".": new(LUN).keys()} {
		for key, v := range table {
			list = append(list, prefix+key+" "+reflect.TypeOf(v).Name())
		}
	}
	slices.Sort(list)
	return list
}

// Read reads the file at an absolute path. flags has the settings that it leaves
// out, and also wins over it for each flag that was given.
func Read(file string, flags Settings, given func(flag string) bool) (Config, error) {
	content, _, err := textfile.Read(file)
	if err != nil {
		return Config{}, exit.Errorf(exit.BadArgument, "--config: %w", err)
	}
	c, err := decode(file, content, flags, given)
	return c, exit.With(exit.BadArgument, err)
}

func decode(file string, content []byte, flags Settings, given func(string) bool) (Config, error) {
	top, luns, err := parse(file, content)
	if err != nil {
		return Config{}, err
	}
	c := Config{Settings: flags, Source: top.Source}
	table, overridden := c.keys(), new(Settings).keys()
	for key := range table {
		if given(flagOf(key)) {
			table[key], c.flags[key] = overridden[key], true
		}
	}
	if err := top.store(table); err != nil {
		return Config{}, err
	}
	numbers, paths := map[int]LUN{}, map[string]LUN{}
	for _, t := range luns {
		l := LUN{Source: t.Source, StateDir: c.StateDir}
		if err := t.store(l.keys()); err != nil {
			return Config{}, err
		}
		if err := l.check(numbers, paths); err != nil {
			return Config{}, err
		}
		numbers[l.Number], paths[l.Path], c.LUNs = l, l, append(c.LUNs, l)
	}
	return c, nil
}

// check holds l against the LUNs before it.
func (l *LUN) check(numbers map[int]LUN, paths map[string]LUN) error {
	for _, key := range []string{"number", "path"} {
		if !l.Has(key) {
			return l.Errorf(key, "this LUN has no %s", key)
		}
	}
	if first, ok := numbers[l.Number]; ok {
		return l.Errorf("number", "LUN %d is on line %d already; give each LUN its own number", l.Number, first.lines["number"])
	}
	if first, ok := paths[l.Path]; ok {
		return l.Errorf("path", "%s is LUN %d already; give each LUN its own path", l.Path, first.Number)
	}
	if l.Create && l.Size == 0 {
		return l.Errorf("create", `create needs a size, such as size = "10GiB"`)
	}
	return nil
}

// store puts the table's values where keys says, and reports the first that is wrong.
func (t *table) store(to keys) error {
	byLine := func(a, b string) int { return t.lines[a] - t.lines[b] }
	for _, key := range slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(t.lines))), byLine) {
		if want := to[key].set(t.values[key], filepath.Dir(t.file)); want != "" {
			return t.Errorf(key, "%s must be %s", key, want)
		}
	}
	return nil
}

// Changed returns a key whose value differs in a way that a running target cannot follow, or "".
func (s Settings) Changed(old Settings) string {
	s.CHAPFile, s.NoAuth, s.StateDir = old.CHAPFile, old.NoAuth, old.StateDir
	return firstDifference(s.keys(), old.keys())
}

func firstDifference(a, b keys) string {
	for _, key := range slices.Sorted(maps.Keys(a)) {
		if !reflect.DeepEqual(a[key], b[key]) {
			return key
		}
	}
	return ""
}
