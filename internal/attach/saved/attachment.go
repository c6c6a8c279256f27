package saved

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Attachment is one saved attachment.
type Attachment struct {
	// Name is the file's without its suffix, and the instance of the systemd unit.
	Name string
	// Options are as a user gives them, so that what was left to the machine is
	// decided anew at each boot. The credentials are in the URL and in PortalSecrets, and paths are absolute.
	Options option.Login
	// Problem is the first value in the file that a login would refuse, with its line.
	// Such an attachment can still be found, replaced and removed.
	Problem error
	// Manual keeps the saved attachment from being restored unless it is asked for by name.
	Manual bool
	// Exposed reports that other users can read the secret in the file.
	Exposed bool
}

// Startup spells Manual as the file does.
func (r Attachment) Startup() string {
	if r.Manual {
		return manual
	}
	return automatic
}

// Differences returns the keys whose values in r and other differ.
func (r Attachment) Differences(other Attachment) (differing []string) {
	a, b := r.lines(), other.lines()
	for _, line := range slices.Concat(a, b) {
		key, _, ok := strings.Cut(line, " = ")
		if ok && slices.Contains(a, line) != slices.Contains(b, line) && !slices.Contains(differing, key) {
			differing = append(differing, key)
		}
	}
	return differing
}

// lines returns r's file with its defaults spelled out.
func (r Attachment) lines() []string {
	r.Options.FillDefaults()
	content, _ := encode(r) // what cannot be saved has no lines
	return strings.Split(string(content), "\n")
}

// A name needs no escaping in a path, a unit's name or a shell.
var (
	validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$`)
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// IsName reports whether text can be a saved attachment's name.
func IsName(text string) bool { return validName.MatchString(text) }

// nameFor returns the telling end of the target's name, the LUN, and a hash of the whole URL.
func nameFor(u connect.URL) string {
	const maxHint = 32
	hint := strings.ToLower(u.Target[strings.LastIndexByte(u.Target, ':')+1:])
	hint = notInName.ReplaceAllString(hint, "-")
	sum := sha256.Sum256([]byte(u.Key()))
	return strings.TrimLeft(fmt.Sprintf("%s-lun%d-%x", strings.TrimRight(hint[max(len(hint)-maxHint, 0):], "-"), u.LUN, sum[:4]), "-")
}
