// Package manpage turns the help of a tree of commands into man pages. Cobra's own
// generator would link a Markdown and a YAML library into every attachment's process.
package manpage

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// WriteAll writes a page of section 1 into dir for cmd, and for each command below it that is not hidden.
func WriteAll(dir string, cmd *cobra.Command, version string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, name(cmd)+".1"), []byte(render(cmd, version)), 0o644); err != nil {
		return err
	}
	for _, child := range children(cmd) {
		if err := WriteAll(dir, child, version); err != nil {
			return err
		}
	}
	return nil
}

func name(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// children leaves out cobra's command for completion scripts, which come installed with the pages.
func children(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(c *cobra.Command) bool {
		return !c.IsAvailableCommand() || c.Name() == "completion"
	})
}

func render(cmd *cobra.Command, version string) string {
	var p page
	// No date, so that the same source gives the same page.
	p.macro(`.TH %s 1 "" "%s %s"`, strings.ToUpper(name(cmd)), cmd.Root().Name(), version)
	p.macro(".nh\n.ad l\n.SH NAME")
	p.text(name(cmd) + " - " + cmd.Short)
	p.macro(".SH SYNOPSIS")
	p.macro(`\fB%s\fR%s`, escape(cmd.CommandPath()), escape(strings.TrimPrefix(cmd.UseLine(), cmd.CommandPath())))
	p.macro(".SH DESCRIPTION")
	p.paragraphs(cmp.Or(cmd.Long, cmd.Short+"."))
	p.commands(children(cmd))
	p.options(cmd)
	if cmd.Example != "" {
		p.macro(".SH EXAMPLES")
		p.verbatim(cmd.Example)
	}
	if cmd.HasParent() {
		p.macro(".SH SEE ALSO\n.BR %s (1)", escape(name(cmd.Parent())))
	}
	return p.String()
}

// page is roff source, for the macros of man(7).
type page struct{ strings.Builder }

var escape = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`).Replace

func (p *page) macro(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) text(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		if strings.HasPrefix(line, ".") { // it would be a request
			p.WriteString(`\&`)
		}
		p.WriteString(escape(line) + "\n")
	}
}

func (p *page) verbatim(text string) {
	p.macro(".nf")
	p.text(text)
	p.macro(".fi")
}

// paragraphs keeps the layout of those that have an indented line.
func (p *page) paragraphs(text string) {
	for i, paragraph := range strings.Split(text, "\n\n") {
		if i > 0 {
			p.macro(".PP")
		}
		if strings.Contains("\n"+paragraph, "\n ") {
			p.verbatim(paragraph)
		} else {
			p.text(paragraph)
		}
	}
}

func (p *page) commands(commands []*cobra.Command) {
	if len(commands) > 0 {
		p.macro(".SH COMMANDS")
	}
	for _, cmd := range commands {
		p.macro(".TP\n.BR %s (1)", escape(name(cmd)))
		p.text(cmd.Short)
	}
}

func (p *page) options(cmd *cobra.Command) {
	cmd.InitDefaultHelpFlag()
	p.macro(".SH OPTIONS")
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		heading := `\fB` + escape("--"+f.Name) + `\fR`
		if f.Shorthand != "" {
			heading = `\fB` + escape("-"+f.Shorthand) + `\fR, ` + heading
		}
		value, usage := pflag.UnquoteUsage(f)
		if value != "" {
			heading += ` \fI` + escape(value) + `\fR`
		}
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		p.macro(".TP\n%s", heading)
		p.text(usage)
	})
}
