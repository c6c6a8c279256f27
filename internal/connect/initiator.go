package connect

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/base/textfile"
)

const initiatorFile = "/etc/iscsi/initiatorname.iscsi"

// InitiatorName returns the name to log in with: the given one, else
// open-iscsi's, which is the one in the arrays' access lists, else one that is
// derived from the machine's identity.
func InitiatorName(given string) (name string, warnings []error, err error) {
	if given == "" {
		return defaultInitiatorName(initiatorFile)
	}
	if err := CheckName(given); err != nil {
		return "", nil, errorf(BadInput, "%s %w", termInitiatorName, err)
	}
	return given, asErrors(NameWarnings("initiator", given)), nil
}

func defaultInitiatorName(path string) (name string, warnings []error, err error) {
	content, _, err := textfile.Read(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return generatedName(), nil, nil
	case errors.Is(err, fs.ErrPermission):
		name = generatedName()
		return name, []error{errorf(Other, "no permission to read %s; logging in as %s (%s sets another name)", path, name, termInitiatorName)}, nil
	case err != nil:
		return "", nil, errorf(Other, "%w; mend the file or give %s", err, termInitiatorName)
	}
	written := findInitiatorName(content)
	if written == "" {
		return generatedName(), nil, nil
	}
	name = bareName(written)
	if err := CheckName(name); err != nil {
		return "", nil, errorf(BadInput, "the name in %s %w; mend the file or give %s", path, err, termInitiatorName)
	}
	if name != written {
		warnings = []error{fmt.Errorf("%s has quotes or a comment with the name, which open-iscsi takes as part of it; "+
			"logging in as %s without them", path, name)}
	}
	return name, append(warnings, asErrors(NameWarnings("initiator", name))...), nil
}

// findInitiatorName returns the first value of InitiatorName, as it is written.
func findInitiatorName(content []byte) string {
	for _, line := range textfile.Lines(content) {
		key, value, _ := strings.Cut(line, "=")
		if value = strings.TrimSpace(value); strings.EqualFold(strings.TrimSpace(key), "InitiatorName") && bareName(value) != "" {
			return value
		}
	}
	return ""
}

var trailingComment = regexp.MustCompile(`\s*[#;].*`)

func bareName(value string) string {
	return strings.Trim(trailingComment.ReplaceAllString(value, ""), `"'`)
}
