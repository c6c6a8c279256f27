package main

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// addCompletions lets a shell complete the operands and flags of cmd and of the
// commands below it. It goes by what their help calls them.
func addCompletions(cmd *cobra.Command) {
	if !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = completeOperand
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.NoOptDefVal == "" { // it takes a value
			_ = cmd.RegisterFlagCompletionFunc(f.Name, completeValue(f)) // a flag that has one keeps it
		}
	})
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

// completeOperand offers what this machine knows of, and asks no target. Until something
// is typed it offers only one kind of operand, so that the shell can fill in "/dev/nbd".
func completeOperand(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	kinds := regexp.MustCompile(`DEVICE|NAME|(PORTAL-)?URL`).FindAllString(strings.Replace(cmd.Use, "DISK", "DEVICE|NAME|URL", 1), -1)
	if len(args) > 0 && !strings.Contains(cmd.Use, "...") || len(kinds) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	offers := map[string][]string{} // by kind
	offer := func(kind, word, description string) {
		if word != "" && strings.HasPrefix(word, typed) && printable.Line(word) == word {
			offers[kind] = append(offers[kind], word+"\t"+printable.Line(description))
		}
	}
	entries, _ := listAttachments(cmd.Context()) // there is nowhere to show an error
	for _, e := range entries {
		offer("DEVICE", e.Device, e.URL)
		offer("URL", e.URL, e.Device)
		for _, link := range e.Links() {
			offer("LINK", link, e.Device)
		}
	}
	if dir, err := saved.DefaultDir(); err == nil {
		kept, _ := dir.List()
		for _, r := range kept {
			offer("NAME", r.Name, r.Options.URL.String())
		}
	}
	if slices.Contains(kinds, "DEVICE") {
		kinds = append(kinds, "LINK")
	}
	var words []string
	for _, kind := range kinds {
		words = append(words, offers[kind]...)
		if delete(offers, kind); typed == "" && words != nil {
			break
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}

func completeValue(f *pflag.Flag) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var offers []string
		switch name, _ := pflag.UnquoteUsage(f); name {
		case "FILE", "[N=]FILE", "PATH":
			return nil, cobra.ShellCompDirectiveDefault
		case "FOLDER", "DIR":
			return nil, cobra.ShellCompDirectiveFilterDirs
		case "/dev/nbdX":
			offers, _ = filepath.Glob("/dev/nbd*")
			offers = slices.DeleteFunc(offers, func(path string) bool { return strings.Contains(path, "p") }) // a partition
		case "TYPE":
			for _, t := range []scsi.ReservationType{
				scsi.WriteExclusive, scsi.WriteExclusiveRegistrantsOnly, scsi.WriteExclusiveAllRegistrants,
				scsi.ExclusiveAccess, scsi.ExclusiveAccessRegistrantsOnly, scsi.ExclusiveAccessAllRegistrants,
			} {
				offers = append(offers, t.String())
			}
		default:
			offers = choices(f)
		}
		offers = slices.DeleteFunc(offers, func(word string) bool { return !strings.HasPrefix(word, typed) })
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

// choices returns the values that a flag's help lists as a|b|c.
func choices(f *pflag.Flag) []string {
	list := regexp.MustCompile(`[\w-]+(\|[\w-]+)+`).FindString(f.Usage)
	return strings.FieldsFunc(list, func(r rune) bool { return r == '|' })
}
