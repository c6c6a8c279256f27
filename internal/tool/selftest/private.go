package selftest

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/base/printable"
)

var (
	// addressLike matches more than addresses, so each match is parsed.
	addressLike = regexp.MustCompile(`(?i)\d+(\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(%[\w.-]+)?`)
	// hardwareID is the MAC address or GUID that udev may put into a name.
	hardwareID = regexp.MustCompile(`(?i)[0-9a-f]{12,}`)
)

// Anonymous returns text as one printable line, without what identifies a host.
func Anonymous(text string) string {
	text = addressLike.ReplaceAllStringFunc(text, func(match string) string {
		for _, addr := range []string{match, strings.TrimSuffix(match, ":"), strings.TrimSuffix(match, ".")} {
			if _, err := netip.ParseAddr(addr); err == nil {
				return "ADDRESS" + match[len(addr):]
			}
		}
		return match
	})
	return printable.Line(hardwareID.ReplaceAllString(strings.ReplaceAll(text, "\n", "; "), "ID"))
}
