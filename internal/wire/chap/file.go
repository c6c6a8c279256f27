package chap

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/textfile"
)

// File is a file of secrets. Both ends can read the same one:
//
//	# What an initiator proves. A target's file may have several such pairs.
//	user = alice
//	secret = correct-horse-battery
//	# What the target proves, for mutual CHAP.
//	target_user = array
//	target_secret = "with # and spaces "
//
// Quotes hold their text as it is; there are no escapes.
type File struct {
	Users  []Credentials // at least one
	Target Credentials   // may be unset
}

// ReadFile reads a file of secrets. It warns if others have access to it.
// Short secrets are left to Credentials.Warnings.
func ReadFile(path string) (f File, warnings []string, err error) {
	content, mode, err := textfile.Read(path)
	if err != nil {
		return File{}, nil, err
	}
	if mode.IsRegular() && mode&0o066 != 0 {
		warnings = []string{fmt.Sprintf("other users have access to the secrets in %s; take that away with chmod 600", path)}
	}
	f, err = parseFile(path, content)
	return f, warnings, err
}

// entry is a user and a secret as they are being read, in either order.
type entry struct {
	Credentials
	prefix string // of its keys
	line   int    // of its latest key
}

func parseFile(path string, content []byte) (File, error) {
	at := func(line int, err error) (File, error) { return File{}, fmt.Errorf("%s:%d: %w", path, line, err) }
	var f File
	user, target := entry{}, entry{prefix: "target_"}
	for i, line := range textfile.Lines(content) {
		key, value, err := parseLine(line)
		if err != nil {
			return at(i+1, err)
		} else if key == "" {
			continue
		}
		e := &user
		if strings.HasPrefix(key, target.prefix) {
			e = &target
		}
		if err := e.set(key, value, i+1); err != nil {
			return at(i+1, err)
		}
		if user.User != "" && user.Secret.IsSet() {
			if err := f.add(user.Credentials); err != nil {
				return at(i+1, err)
			}
			user = entry{}
		}
	}
	f.Target = target.Credentials
	for _, e := range []entry{user, target} {
		if err := e.Check(); err != nil {
			return at(e.line, err)
		}
	}
	switch {
	case len(f.Users) == 0:
		return File{}, fmt.Errorf(`%s has no "user = NAME" and "secret = SECRET" lines`, path)
	case slices.ContainsFunc(f.Users, f.Target.SameSecret):
		return at(target.line, ErrSameSecret)
	}
	return f, nil
}

func (e *entry) set(key, value string, line int) error {
	switch isUser := key == e.prefix+"user"; {
	case isUser && e.User == "":
		e.User = value
	case !isUser && !e.Secret.IsSet():
		e.Secret = NewSecret(value)
	case e.prefix == "":
		return fmt.Errorf("the %s on line %d lacks its other half; each user needs one secret", key, e.line)
	default:
		return fmt.Errorf("%s is given twice", key)
	}
	e.line = line
	return nil
}

func (f *File) add(c Credentials) error {
	if slices.ContainsFunc(f.Users, func(other Credentials) bool { return other.User == c.User }) {
		return errors.New("this user is listed twice")
	}
	f.Users = append(f.Users, c)
	return c.Check()
}

// space includes the no-break space that comes with text pasted from a web page.
const space = `[\s\pZ]`

var (
	keys = []string{"user", "secret", "target_user", "target_secret"}
	// A comment needs a space before it, so that a bare secret can hold # and ;.
	bareComment = regexp.MustCompile(space + `[#;].*`)
	quoted      = regexp.MustCompile(`^` + space + `*(?:"(.*?)"|'(.*?)')(?:` + space + `+[#;].*)?$`)
)

// parseLine returns no key for a comment or a blank line. Its errors quote no
// unknown key: a secret that was pasted on a line of its own looks like one.
func parseLine(line string) (key, value string, err error) {
	if line = strings.TrimSpace(line); line == "" || line[0] == '#' || line[0] == ';' {
		return "", "", nil
	}
	key, rest, _ := strings.Cut(line, "=")
	if key = strings.ToLower(strings.TrimSpace(key)); !slices.Contains(keys, key) {
		return "", "", fmt.Errorf(`unknown key; want "KEY = VALUE", with one of %s`, strings.Join(keys, ", "))
	}
	value = strings.TrimSpace(bareComment.ReplaceAllString(rest, ""))
	if m := quoted.FindStringSubmatch(rest); m != nil {
		value = cmp.Or(m[1], m[2])
	} else if strings.IndexAny(value, `"'`) == 0 {
		return "", "", fmt.Errorf("the quotes of %s do not enclose its whole value", key)
	}
	if value == "" {
		return "", "", fmt.Errorf("%s has no value; one that begins with # or ; needs quotes", key)
	}
	return key, value, nil
}
