package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

const (
	moduleRoot   = "../.."
	baselineFile = moduleRoot + "/test/compat/testdata/command-line.txt"
)

// formerNames gives a type that has moved or been renamed the name that it has in the baseline.
var formerNames = strings.NewReplacer(
	"main.listedSaved", "main.listedRecord", "option.Settings", "stack.Settings", "counter.Stats", "Stats",
	"json record.Record", "json daemon.record", "json record.WriteState", "json daemon.legacy", "includes WriteState", "includes legacy",
	"json record.", "json daemon.", "record.Record", "record", "record.Stat", "daemon.Stat",
	"json control.Request", "json daemon.request", "json control.Reply", "json daemon.reply", "json control.", "json daemon.",
	"json rundir.SessionFile", "json daemon.sessionFile", "attachment Files", "attachment slot",
)

// Each line of the baseline is one promise to scripts, units and running processes.
// $BASELINE is as for test/compat/api, but without it an addition passes.
func TestCommandLineKeepsItsPromises(t *testing.T) {
	now := slices.Concat(commandPromises(newRootCommand()), sourcePromises(t), tablePromises(),
		[]string{"variable " + rundir.Env, "variable " + rundir.StateDirEnv, "variable " + saved.DirEnv})
	slices.Sort(now)
	now = slices.Compact(now)
	text, err := os.ReadFile(baselineFile)
	if err != nil {
		t.Fatal(err)
	}
	before, mode := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' }), os.Getenv("BASELINE")

	if broken := missing(before, now); broken != "" && mode != "replace" {
		t.Fatalf("this was removed or changed:\n%s\nIf that is meant, run \"make baseline BREAK=1\".", broken)
	}
	switch added := missing(now, before); {
	case mode == "extend" || mode == "replace":
		if err := os.WriteFile(baselineFile, []byte(strings.Join(now, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	case mode == "complete" && added != "":
		t.Errorf("this is new:\n%s\nRun \"make baseline\" and commit the result.", added)
	}
}

func TestOnlyABreakingChangeTakesAPromiseAway(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(login *cobra.Command)
		lost   string
	}{
		"no command":      {func(c *cobra.Command) { c.Parent().RemoveCommand(c) }, "iserctl login --pi "},
		"another name":    {func(c *cobra.Command) { c.Flag("read-only").Name = "ro" }, "iserctl login --read-only bool"},
		"another default": {func(c *cobra.Command) { c.Flag("queues").DefValue = "2" }, `iserctl login --queues int "1"`},
		"another type":    {func(c *cobra.Command) { c.Flag("queues").Value = c.Flag("pi").Value }, "iserctl login --queues int"},
		"a choice less":   {func(c *cobra.Command) { c.Flag("pi").Usage = "`auto|off`" }, "iserctl login --pi=require"},
		"another operand": {func(c *cobra.Command) { c.Args = operands("URL", "name") }, "iserctl login with 1 operands"},
		"a new flag":      {func(c *cobra.Command) { c.Flags().Bool("new", false, "") }, ""},
		"a new choice":    {func(c *cobra.Command) { c.Flag("pi").Usage = "`auto|require|off|new`" }, ""},
		"other words":     {func(c *cobra.Command) { c.Flag("queues").Usage, c.Short = "other", "other" }, ""},
	} {
		root := newRootCommand()
		before := commandPromises(root)
		login, _, _ := root.Find([]string{"login"})
		tc.change(login)
		if got := missing(before, commandPromises(root)); !strings.Contains(got, tc.lost) || tc.lost == "" && got != "" {
			t.Errorf("%s: lost %q, want %q", name, got, tc.lost)
		}
	}
}

// missing returns the lines of these that are not among those.
func missing(these, those []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(those, line) }), "\n")
}

// commandPromises covers hidden commands too: units, udev rules and processes of older versions call them.
func commandPromises(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" or "+alias)
	}
	for n := range 3 {
		if !cmd.HasSubCommands() && cmd.ValidateArgs(make([]string, n)) == nil {
			lines = append(lines, fmt.Sprintf("%s with %d operands", path, n))
		}
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		flag := path + " --" + f.Name
		lines = append(lines, fmt.Sprintf("%s %s %q", flag, f.Value.Type(), f.DefValue))
		if f.Shorthand != "" {
			lines = append(lines, flag+" or -"+f.Shorthand)
		}
		for _, choice := range choices(f) {
			lines = append(lines, flag+"="+choice)
		}
	})
	for _, child := range cmd.Commands() {
		lines = append(lines, commandPromises(child)...)
	}
	return lines
}

// tablePromises has the stored keys that come from a table, and so have no struct tag.
func tablePromises() (lines []string) {
	for _, o := range option.Table {
		if o.JSON != "" {
			lines = append(lines, fmt.Sprintf("json stack.Settings %s,omitzero %T", o.JSON, o.Setting(new(option.Login))))
		}
		if o.TOML != "" {
			lines = append(lines, fmt.Sprintf("toml %s %v", o.TOML, o.In(new(option.Login)).Type()))
		}
	}
	for _, key := range targetconfig.Keys() {
		lines = append(lines, "toml of the target "+key)
	}
	for _, c := range counter.Table {
		if lines = append(lines, "json daemon.Stats "+c.Name+" uint64"); c.Watched {
			lines = append(lines, "json watch.Activity "+c.Name+" uint64")
		}
	}
	return lines
}

// sourcePromises reads the exit codes and the JSON fields from the source, which
// also has the fields that are printed only after a fault, and those of the control socket.
func sourcePromises(t *testing.T) (lines []string) {
	visit := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			lines = append(lines, filePromises(file)...)
		}
		return err
	}
	for _, top := range []string{"cmd", "internal"} {
		if err := filepath.WalkDir(filepath.Join(moduleRoot, top), visit); err != nil {
			t.Fatal(err)
		}
	}
	return lines
}

func filePromises(file *ast.File) (lines []string) {
	var owner string // the type or function that is being read
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			owner = node.Name.Name
		case *ast.TypeSpec:
			owner = node.Name.Name
		case *ast.StructType:
			for _, field := range jsonFields(node) {
				lines = append(lines, formerNames.Replace(fmt.Sprintf("json %s.%s %s", file.Name, owner, field)))
			}
		case *ast.ValueSpec:
			if file.Name.Name == "exit" && node.Type != nil && types.ExprString(node.Type) == "Code" {
				lines = append(lines, fmt.Sprintf("exit %s %s", node.Names[0], types.ExprString(node.Values[0])))
			}
		}
	}
	return lines
}

// jsonFields returns nothing for a struct that has no JSON tag.
func jsonFields(s *ast.StructType) []string {
	var tagged, embedded []string
	for _, f := range s.Fields.List {
		var tag string
		if f.Tag != nil {
			tag = reflect.StructTag(strings.Trim(f.Tag.Value, "`")).Get("json")
		}
		if tag != "" && tag != "-" {
			tagged = append(tagged, tag+" "+types.ExprString(f.Type))
		} else if tag == "" && f.Names == nil {
			embedded = append(embedded, "includes "+types.ExprString(f.Type))
		}
	}
	if tagged == nil {
		return nil
	}
	return append(tagged, embedded...)
}
