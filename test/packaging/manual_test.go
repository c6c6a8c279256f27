package packaging

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

const readmePath = "../../README.md"

var (
	fencedBlock  = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingLine  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
)

// manualPages returns the paths of the pages under docs.
func manualPages(t *testing.T) []string {
	t.Helper()
	pages, err := filepath.Glob("../../docs/*.md")
	check(t, err)
	if len(pages) == 0 {
		t.Fatal("the manual has no pages")
	}
	return pages
}

// findInProse returns the first group of each match outside a page's fenced blocks.
func findInProse(t *testing.T, page string, pattern *regexp.Regexp) (found []string) {
	t.Helper()
	for _, match := range pattern.FindAllStringSubmatch(fencedBlock.ReplaceAllString(readFile(t, page), ""), -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	for _, heading := range findInProse(t, page, headingLine) {
		names = append(names, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	for _, page := range append(manualPages(t), readmePath) {
		for _, link := range findInProse(t, page, markdownLink) {
			if strings.Contains(link, "://") {
				continue
			}
			target := page
			file, anchor, _ := strings.Cut(link, "#")
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, link, err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s, which is no heading there", page, link)
			}
		}
	}
}

func TestREADMEListsEveryPageOfTheManual(t *testing.T) {
	links := findInProse(t, readmePath, markdownLink)
	for _, page := range manualPages(t) {
		if link := "docs/" + filepath.Base(page); !slices.Contains(links, link) {
			t.Errorf("the README has no link to %s", link)
		}
	}
}

// The guide's "sh" blocks run as one script, and its "text" blocks are among what that prints.
func TestFirstGuideDamagesAndHealsABlock(t *testing.T) {
	t.Parallel()
	harness.Need(t, "qemu-io")
	script := []string{`make build >&2`, `PATH=$HERE/bin:$PATH`, "exec 2>&1"}
	want := []string{"PI type 1 is on", "Input/output error", "0 bad"}
	for _, block := range fencedBlock.FindAllStringSubmatch(readFile(t, "../../docs/getting-started.md"), -1) {
		if block[1] == "text" {
			want = append(want, block[2])
			continue
		}
		for line := range strings.Lines(block[2]) {
			command, comment, _ := strings.Cut(strings.TrimSpace(line), " # ")
			switch {
			case comment == "fails":
				command = "! " + command
			case strings.HasSuffix(command, "&"): // a reader waits for the URL
				command += " until grep -qs :// url.txt; do kill -0 $! || exit; sleep 0.1; done"
			}
			script = append(script, command)
		}
	}
	out := newMachine(t).run(append(script, "wait $!")...)
	for _, words := range want {
		if !strings.Contains(out, words) {
			t.Errorf("the guide's commands did not print %q:\n%s", words, out)
		}
	}
}

func TestCodeMapNamesFunctionsThatExist(t *testing.T) {
	rows := regexp.MustCompile("`(\\S+\\.go)` \\| `([^|]+)` \\|").FindAllStringSubmatch(readFile(t, "../../docs/code-map.md"), -1)
	if len(rows) == 0 {
		t.Fatal("the map has no rows")
	}
	for _, row := range rows {
		for name := range strings.SplitSeq(row[2], "`, `") {
			if !regexp.MustCompile(`(?m)^func (\(.*?\) )?` + name + `\(`).MatchString(readFile(t, "../../"+row[1])) {
				t.Errorf("%s has no function %s", row[1], name)
			}
		}
	}
}
