package connect

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/textfile"
)

const initiatorFile = "/etc/iscsi/initiatorname.iscsi"

// InitiatorName returns the name to log in with: the given one, else
// open-iscsi's, which is the one in the arrays' access lists, else one that is
// derived from the machine's identity.
func InitiatorName(given string) (name string, warnings []string, err error) {
	if given == "" {
		return defaultInitiatorName(initiatorFile)
	}
	if err := CheckName(given); err != nil {
		return "", nil, exit.Errorf(exit.BadArgument, "--initiator-name %w", err)
	}
	return given, NameWarnings("initiator", given), nil
}

func defaultInitiatorName(path string) (name string, warnings []string, err error) {
	content, _, err := textfile.Read(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return generatedName(), nil, nil
	case errors.Is(err, fs.ErrPermission):
		name = generatedName()
		return name, []string{fmt.Sprintf("no permission to read %s; logging in as %s (--initiator-name sets another name)", path, name)}, nil
	case err != nil:
		return "", nil, fmt.Errorf("%w; mend the file or give --initiator-name", err)
	}
	written := findInitiatorName(content)
	if written == "" {
		return generatedName(), nil, nil
	}
	name = bareName(written)
	if err := CheckName(name); err != nil {
		return "", nil, exit.Errorf(exit.BadArgument, "the name in %s %w; mend the file or give --initiator-name", path, err)
	}
	if name != written {
		warnings = []string{fmt.Sprintf("%s has quotes or a comment with the name, which open-iscsi takes as part of it; "+
			"logging in as %s without them", path, name)}
	}
	return name, append(warnings, NameWarnings("initiator", name)...), nil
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
