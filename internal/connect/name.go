package connect

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// NamePrefix begins the iSCSI names that iserctl makes up.
const NamePrefix = "iqn.2026-01.io.github.iserctl:"

// maxName is the length of the longest iSCSI name (RFC 7143, 4.2.7.1).
const maxName = 223

var standardName = regexp.MustCompile(`(?i)^(` +
	`iqn\.\d{4}-(0[1-9]|1[0-2])\.[\pL\pN.-]+(:[\pL\pN.:-]*)?|` +
	`eui\.[[:xdigit:]]{16}|` +
	`naa\.([[:xdigit:]]{16}){1,2})$`)

// CheckName refuses an iSCSI name that cannot go into a login. The error
// continues a sentence that begins with the name's role.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > maxName:
		return fmt.Errorf("is longer than %d bytes", maxName)
	case strings.ContainsRune(name, 0) || !utf8.ValidString(name):
		return errors.New("is not UTF-8 text, or holds a NUL")
	}
	return nil
}

// NameWarnings remarks on a name of no standard form (RFC 7143, 4.2.7.3).
// Real targets have such names, so they are used all the same.
func NameWarnings(role, name string) []string {
	if standardName.MatchString(name) {
		return nil
	}
	return []string{fmt.Sprintf("the %s name %q is not of the form iqn.YYYY-MM.reversed.domain[:suffix], "+
		"eui.HEX or naa.HEX; using it as it is", role, name)}
}
