package stack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unicode/utf16"

	"github.com/iserctl/iserctl/internal/exit"
)

const (
	initiatorFile    = "/etc/iscsi/initiatorname.iscsi"
	maxInitiatorFile = 1 << 20
)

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
	content, err := readSmallFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return generatedName(), nil, nil
	case errors.Is(err, fs.ErrPermission):
		name = generatedName()
		return name, []string{fmt.Sprintf("no permission to read %s; logging in as %s (--initiator-name sets another name)", path, name)}, nil
	case err != nil:
		return "", nil, fmt.Errorf("%w; mend the file or give --initiator-name", err)
	}
	written := findInitiatorName(decodeText(content))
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

func readSmallFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxInitiatorFile+1))
	if len(content) > maxInitiatorFile {
		return nil, fmt.Errorf("%s is larger than %d bytes", path, maxInitiatorFile)
	}
	return content, err
}

// decodeText undoes the encodings that editors announce with a byte-order mark.
func decodeText(b []byte) string {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(b) >= 2 && order.Uint16(b) == 0xFEFF {
			var units []uint16
			for b = b[2:]; len(b) >= 2; b = b[2:] {
				units = append(units, order.Uint16(b))
			}
			return string(utf16.Decode(units))
		}
	}
	return string(bytes.TrimPrefix(b, []byte("\uFEFF")))
}

// findInitiatorName returns the first value of InitiatorName, as it is written.
func findInitiatorName(text string) string {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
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
