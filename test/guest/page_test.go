//go:build guest

package guest

import (
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A howTo has the code blocks of a page of the manual, by the heading above them.
type howTo map[string]howToSection

type howToSection struct {
	script string   // its "sh" blocks
	prints []string // its "text" blocks
}

var headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")

// readHowTo fails unless those are all the headings that have commands.
func readHowTo(t *testing.T, page string, headings ...string) howTo {
	t.Helper()
	h, heading := howTo{}, ""
	for _, m := range headingOrBlock.FindAllStringSubmatch(string(readFile(t, "../../docs/"+page)), -1) {
		section := h[heading]
		switch {
		case m[1] != "":
			heading = m[1]
			continue
		case m[2] == "text":
			section.prints = append(section.prints, m[3])
		default:
			section.script += m[3]
		}
		h[heading] = section
	}
	if have := slices.Sorted(maps.Keys(h)); !slices.Equal(have, slices.Sorted(slices.Values(headings))) {
		t.Fatalf("%s has commands under %q, but the test runs %q", page, have, headings)
	}
	return h
}

var failingCommand = regexp.MustCompile(`(?m)^(.*) # fails$`)

// try runs a section among the targets' files. A command that the page marks as failing must exit 1.
func (h howTo) try(t *testing.T, heading string) harness.Result {
	t.Helper()
	script := failingCommand.ReplaceAllString(h[heading].script, `code=0; $1 || code=$$?; test $$code = 1`)
	cmd := exec.Command("bash", "-euxo", "pipefail", "-c", `sudo() { "$@"; }; `+script)
	cmd.Dir = arrays
	return harness.Start(t, cmd).Wait()
}

// follow is try for a section that must succeed, and print what the page shows.
func (h howTo) follow(t *testing.T, heading string) {
	t.Helper()
	t.Log(heading)
	r := h.try(t, heading)
	if r.Code != 0 || slices.ContainsFunc(h[heading].prints, func(text string) bool { return !strings.Contains(r.Stdout, text) }) {
		t.Fatalf("%q exits %d, and should print %q:\n%s%s", heading, r.Code, h[heading].prints, r.Stdout, r.Stderr)
	}
}
