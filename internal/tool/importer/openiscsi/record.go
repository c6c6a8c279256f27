package openiscsi

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/base/textfile"
)

// unset is how iscsiadm writes an empty value.
const unset = "<empty>"

var (
	validKey        = regexp.MustCompile(`^[A-Za-z][\w.\[\]-]{0,99}$`)
	quoted          = regexp.MustCompile(`^(?:"(.*)"|'(.*)')$`)
	leadingNumber   = regexp.MustCompile(`^[+-]?\d+`)
	trailingComment = regexp.MustCompile(`(^|\s)#.*`)
)

// record is the settings of one file. Asking for a value never fails: the first
// bad one is kept in err, and comes back as if it were unset.
type record struct {
	path      string
	settings  map[string]setting
	remarks   []remark
	err       error
	malformed error // the first line that is no setting
}

type setting struct {
	value string
	line  int
}

type remark struct {
	line int
	text string
}

// parse reads lines of key = value. Its errors quote no value, because that may be a secret.
func parse(path string, content []byte) (*record, error) {
	r := &record{path: path, settings: map[string]setting{}}
	for i, line := range textfile.Lines(content) {
		if line = trim(line); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); !ok || !validKey.MatchString(key) {
			bad := fmt.Errorf("%s:%d: want key = value, or # and a comment", path, i+1)
			r.malformed = cmp.Or(r.malformed, bad)
			r.remarks = append(r.remarks, remark{i + 1, bad.Error() + "; the line is left out, as in open-iscsi"})
			continue
		}
		// A record lies in a folder of its target's name, which shows whether a # is part of that.
		if whole := trim(value); key == keyName && whole != "" && strings.Contains(path, "/"+whole+"/") {
			value = whole
		} else {
			value = bare(key, value)
		}
		// The last value counts, as in open-iscsi. For these keys that would mix two records.
		if old, ok := r.settings[key]; ok && old.value != value && (key == keyName || key == keyAddress || key == keyTransport) {
			return nil, fmt.Errorf("%s:%d: %s has another value on line %d; a file holds one record", path, i+1, key, old.line)
		}
		r.settings[key] = setting{value, i + 1}
	}
	return r, nil
}

// trim knows only ASCII's white space, as open-iscsi does. Any other may be part of a secret.
func trim(text string) string { return strings.Trim(text, " \t\v\f") }

// bare returns a value without what an editor may have put around it. A name can
// hold quotes, and a secret anything, so there those stay.
func bare(key, value string) string {
	isCredential := slices.Contains(credentialKeys, key)
	if !isCredential {
		value = trailingComment.ReplaceAllString(value, "")
	}
	if value = trim(value); !isCredential && key != keyName && key != keyInitiator {
		value = quoted.ReplaceAllString(value, "$1$2")
	}
	if value == unset {
		return ""
	}
	return value
}

// remarkOn notes something about a key, in words that follow its name.
func (r *record) remarkOn(key, format string, args ...any) {
	r.remarks = append(r.remarks, remark{r.settings[key].line, r.about(key) + fmt.Sprintf(format, args...)})
}

// refuse is like remarkOn, for what makes the record useless.
func (r *record) refuse(key, format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf("%s%w", r.about(key), fmt.Errorf(format, args...)))
}

func (r *record) about(key string) string {
	if s, ok := r.settings[key]; ok {
		return fmt.Sprintf("%s:%d: %s ", r.path, s.line, key)
	}
	return fmt.Sprintf("%s: %s ", r.path, key)
}

func (r *record) text(key string) string { return r.settings[key].value }

// number returns the value of key, or def if there is none. It reads what open-iscsi
// does: the digits at the start, cut to 32 bits.
func (r *record) number(key string, def int) int {
	text := r.text(key)
	if text == "" {
		return def
	}
	digits := leadingNumber.FindString(text)
	wide, _ := strconv.ParseInt(digits, 10, 64) // 0 without digits, and the nearest beyond the range
	n := int(int32(wide))
	if digits != text || int64(n) != wide {
		r.remarkOn(key, "is no whole number of 32 bits without a unit, and counts as %d, as in open-iscsi", n)
	}
	return n
}

// list returns the words of a value, best first, in the spelling of choices. It leaves out other words.
func (r *record) list(key string, choices ...string) (words []string) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(r.text(key), ",", " ")) {
		if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, word) }); i >= 0 {
			words = append(words, choices[i])
		} else {
			r.remarkOn(key, "takes only %s; any other word is left out, as in open-iscsi", strings.Join(choices, ", "))
		}
	}
	return words
}

// choice returns the one word of a value, in the spelling of choices, or else nothing.
func (r *record) choice(key string, choices ...string) string {
	words := r.list(key, choices...)
	if len(words) > 1 {
		r.remarkOn(key, "must be one of %s; it is left out, as in open-iscsi", strings.Join(choices, ", "))
		return ""
	}
	return cmp.Or(words...)
}
