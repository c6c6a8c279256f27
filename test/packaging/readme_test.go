// Package packaging runs the commands of the README and the first guide, checks
// what they install, and follows the manual's links.
package packaging

import (
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

// readme returns the lines of the README's code blocks, by the heading above them.
func readme(t *testing.T) map[string][]string {
	t.Helper()
	commands := map[string][]string{}
	heading, fenced := "", false
	for line := range strings.SplitSeq(readFile(t, readmePath), "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			fenced = !fenced
		case strings.TrimSpace(line) != "" && (fenced || strings.HasPrefix(line, "    ")):
			command, _, _ := strings.Cut(line, " # ")
			commands[heading] = append(commands[heading], strings.TrimSpace(command))
		case strings.HasPrefix(line, "#"):
			heading = strings.TrimLeft(line, "# ")
		}
	}
	return commands
}

// installCommand returns the README's way to install that has these words.
func installCommand(t *testing.T, words string) string {
	t.Helper()
	for _, command := range readme(t)["Install"] {
		if strings.Contains(command, words) {
			return command
		}
	}
	t.Fatalf("the README does not install with %q", words)
	return ""
}

func TestEveryCommandOfTheREADMEHasATest(t *testing.T) {
	for heading, commands := range readme(t) {
		switch {
		case heading == "iserctl", heading == "Use": // these run whatever they hold
		case heading == "Install" && len(commands) == 3: // a test for each
		case heading == "Test" && strings.Join(commands, "\n") == "make test\nmake test-guest": // which is what CI runs
		default:
			t.Errorf("no test runs all of this, under %q: %q", heading, commands)
		}
	}
}

func TestREADMEsFirstCommandShowsTheDemo(t *testing.T) {
	t.Parallel()
	if out := newMachine(t).run(readme(t)["iserctl"]...); !strings.Contains(out, "The demo passed") {
		t.Errorf("it printed:\n%s", out)
	}
}
