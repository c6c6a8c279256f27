package saved

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// maxKeys is far more than a file can use. The time to decode grows with the square of their number.
const maxKeys = 500

// source is a file's text, for errors that say where.
type source struct {
	path  string
	lines []string
}

// place returns the path, with the line that sets key if there is one.
func (s source) place(key string) string {
	sets := regexp.MustCompile(`(?i)^\s*["']?` + key + `["']?\s*=`)
	if i := slices.IndexFunc(s.lines, sets.MatchString); i >= 0 {
		return fmt.Sprintf("%s:%d", s.path, i+1)
	}
	return s.path
}

func (s source) errorAt(key, format string, args ...any) error {
	return fmt.Errorf("%s: %s %w", s.place(key), key, fmt.Errorf(format, args...))
}

// parse fills file. Its errors quote no value, because that may be a secret.
func (s source) parse(file any) error {
	text := strings.Join(s.lines, "\n")
	if hasTooManyKeys([]byte(text)) {
		return fmt.Errorf("%s has more than %d keys, so it is no saved attachment; move it out of the folder", s.path, maxKeys)
	}
	// A newer version is the cause of whatever else looks wrong.
	var head struct{ Version int }
	if toml.Unmarshal([]byte(text), &head) == nil && head.Version > version {
		return s.errorAt("version", "is %d, and this iserctl reads up to %d; upgrade it", head.Version, version)
	}
	err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key, advice := strings.Join(unknown.Errors[0].Key(), "."), "mend or remove it, or upgrade iserctl"
		for _, o := range keys {
			if o.Flag == key {
				advice = "the key for that flag is " + o.TOML
			}
		}
		return fmt.Errorf("%s:%d: unknown key %s; %s", s.path, line, brief(key), advice)
	} else if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return fmt.Errorf("%s:%d: want key = value, with each key once; text, sizes and times go in quotes, and numbers, true and false do not", s.path, line)
	} else if err != nil {
		return fmt.Errorf("%s: %.200s", s.path, err.Error())
	}
	return nil
}

// brief quotes the beginning of a key.
func brief(key string) string {
	const maxLen = 64
	if utf8.RuneCountInString(key) > maxLen {
		return fmt.Sprintf("%.*q...", maxLen, key)
	}
	return strconv.Quote(key)
}

// hasTooManyKeys counts each part of a dotted key, and the keys of inline tables too.
func hasTooManyKeys(text []byte) bool {
	var p unstable.Parser
	n := 0
	var count func(*unstable.Node)
	count = func(node *unstable.Node) {
		if node.Kind == unstable.Key {
			n++
		}
		for children := node.Children(); n <= maxKeys && children.Next(); {
			count(children.Node())
		}
	}
	for p.Reset(text); n <= maxKeys && p.NextExpression(); {
		count(p.Expression())
	}
	return n > maxKeys
}
