package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/tool/importer"
	"github.com/iserctl/iserctl/internal/tool/importer/openiscsi"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [PATH]...",
		Short: "Save open-iscsi's node records as attachments",
		Long: `Import reads open-iscsi's node records with their secrets and timers, asks each
target for its LUNs, and shows what it would save: one attachment for each LUN,
with all of its portals. On a terminal it then asks. A PATH is a node record or a
folder of them; the default is ` + strings.Join(openiscsi.DefaultDirs(), " and ") + `.

It attaches nothing, replaces no saved attachment, and leaves open-iscsi's files
and sessions alone. It goes on past a node record or a target that fails, and then
exits with that failure's code. If it finds no node record it exits 21.`,
		Example: `  sudo iserctl import
  sudo iserctl import --yes /etc/iscsi/nodes/iqn.2003-01.com.example:disks`,
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "save without asking")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would be saved")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *yes && *dryRun {
			return usagef("give --yes or --dry-run, not both")
		}
		dir, err := saved.DefaultDir()
		if err != nil {
			return err
		}
		plan, err := importer.New(cmd.Context(), dir, paths)
		if err != nil {
			return err
		}
		if *asJSON {
			if *yes {
				plan.Save()
			}
			if err := printJSON(plan.Report()); err != nil {
				return err
			}
			return importFailure(plan)
		}
		if err := showPlan(plan); err != nil {
			return err
		}
		switch n := plan.Pending(); {
		case n == 0:
			note("there is nothing new to save")
		case *yes || !*dryRun && confirm(fmt.Sprintf("Save %s in %s?", countAttachments(n), dir)):
			savePlan(plan, dir)
		default:
			note("nothing was saved; with --yes, this saves %s in %s", countAttachments(n), dir)
		}
		return importFailure(plan)
	}
	return cmd
}

func showPlan(plan *importer.Plan) error {
	report := plan.Report()
	if err := report.WriteText(os.Stdout); err != nil {
		return err
	}
	for _, warning := range report.Warnings {
		note("warning: %s", warning)
	}
	for _, problem := range report.Problems {
		note("not imported: %s", problem)
	}
	if len(report.Commands) > 0 {
		note("warning: open-iscsi logs in to these LUNs at boot too, and iserctl refuses a LUN that the kernel holds; once they are saved, run")
		for _, command := range report.Commands {
			fmt.Fprintln(os.Stderr, "  "+command) // it is printable, and is there to be pasted
		}
	}
	return nil
}

func savePlan(plan *importer.Plan, dir saved.Dir) {
	shown := len(plan.Problems)
	n := plan.Save()
	for _, problem := range plan.Problems[shown:] {
		note("not imported: %v", problem)
	}
	if n > 0 {
		note(`saved %s in %s; "iserctl list --saved" has the names, and "iserctl restore" attaches`, countAttachments(n), dir)
	}
}

func importFailure(plan *importer.Plan) error {
	if len(plan.Problems) == 0 {
		return nil
	}
	return exit.Errorf(exit.CodeOf(plan.Problems[0]), "the import is not complete")
}

func countAttachments(n int) string {
	if n == 1 {
		return "1 attachment"
	}
	return fmt.Sprint(n, " attachments")
}

// confirm takes the lack of a terminal for a no.
func confirm(question string) bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return false
	}
	fmt.Fprint(os.Stderr, printable.Line(question), " [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
