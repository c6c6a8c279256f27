package targetconfig

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
)

// Source is where a table stands in its file, for errors that say so. The zero
// Source is the command line.
type Source struct {
	file  string
	line  int             // of the table
	lines map[string]int  // of its keys
	flags map[string]bool // the keys that a flag has overridden
}

// Has reports whether the table has the key.
func (s Source) Has(key string) bool { return s.lines[key] > 0 }

// Errorf returns an error about a key. It names the key's line, or else the table's.
func (s Source) Errorf(key, format string, args ...any) error {
	return exit.With(exit.BadArgument, s.locate(key, fmt.Errorf(format, args...)))
}

func (s Source) locate(key string, err error) error {
	switch {
	case s.file == "" || s.flags[key]:
		return err
	case s.Has(key):
		s.line = s.lines[key]
	}
	return fmt.Errorf("%s:%d: %w", s.file, s.line, err)
}

func flagOf(key string) string { return strings.ReplaceAll(key, "_", "-") }

var flagInText = regexp.MustCompile(`(^|\s)--[a-z-]+`)

// Explain makes an error that speaks of flags speak of keys. It adds the line of
// the first that it names and the table has, or else that of key.
func (s Source) Explain(key string, err error) error {
	if err == nil || s.file == "" {
		return err
	}
	message, found := respell(err.Error(), s.flags), false
	for _, flag := range flagInText.FindAllString(err.Error(), -1) {
		if named := keyOf(flag); !found && (s.Has(named) || s.flags[named]) {
			key, found = named, true
		}
	}
	return s.locate(key, respelled{err, message})
}

func keyOf(flag string) string {
	return strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(flag), "--"), "-", "_")
}

// respell puts keys in the place of flags, except for those in given.
func respell(message string, given map[string]bool) string {
	top, lun := new(Settings).keys(), new(LUN).keys()
	message = flagInText.ReplaceAllStringFunc(message, func(match string) string {
		key := keyOf(match)
		if given[key] || top[key] == nil && lun[key] == nil {
			return match
		}
		space, _, _ := strings.Cut(match, "-")
		return space + key
	})
	return strings.ReplaceAll(message, "leave out the flag", "leave out the key")
}

type respelled struct {
	cause   error
	message string
}

func (e respelled) Error() string { return e.message }
func (e respelled) Unwrap() error { return e.cause }
