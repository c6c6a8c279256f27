package manpage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestHelpStaysTextAndHiddenThingsStayOut(t *testing.T) {
	nothing := func(*cobra.Command, []string) {}
	root := &cobra.Command{Use: "tool"}
	child := &cobra.Command{Use: "run FILE", Long: "One\n.so /etc/motd\n'br \\fB 100%\n\n  kept  as is", Run: nothing}
	child.Flags().Int("max-depth", 3, "at most `N`")
	child.Flags().Bool("secret", false, "")
	child.Flag("secret").Hidden = true
	root.AddCommand(child, &cobra.Command{Use: "secret", Hidden: true, Run: nothing})

	dir := t.TempDir()
	if err := WriteAll(dir, root, "v1"); err != nil {
		t.Fatal(err)
	}
	if pages, _ := os.ReadDir(dir); len(pages) != 2 {
		t.Errorf("the pages are %v", pages)
	}
	for name, parts := range map[string][]string{
		"tool.1": {`.BR tool\-run (1)`},
		"tool-run.1": {
			"One\n" + `\&.so /etc/motd` + "\n" + `\(aqbr \efB 100%` + "\n.PP\n.nf\n  kept  as is\n.fi\n",
			`\fB\-\-max\-depth\fR \fIN\fR` + "\nat most N (default 3)\n",
		},
	} {
		page, _ := os.ReadFile(filepath.Join(dir, name))
		for _, part := range parts {
			if !strings.Contains(string(page), part) || strings.Contains(string(page), "secret") {
				t.Errorf("%s lacks %q, or shows what is hidden:\n%s", name, part, page)
			}
		}
	}
}
