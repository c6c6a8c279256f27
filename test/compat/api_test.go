// Package compat holds the baselines of the Go API and of the command line, which "make compat" checks.
package compat

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// runAPICheck adds the files to a module in dir, whose baseline is there too.
func runAPICheck(t *testing.T, dir, mode string, files map[string]string) ([]byte, error) {
	script, err := filepath.Abs("api")
	check(t, err)
	files["go.mod"] = "module example.com/m\ngo 1.26\n"
	for name, text := range files {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	cmd := exec.Command(script, ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "BASELINE="+mode)
	return cmd.CombinedOutput()
}

func TestAPICheckFailsOnABreakAndAsksAboutAnAddition(t *testing.T) {
	dir := t.TempDir()
	const first, grown, broken = "func F(int) {}", "func F(int) {}; func G() {}", "func F(string) {}"
	for i, step := range []struct {
		mode, file, source string
		complaint          string // empty if the check passes
	}{
		{"extend", "a/a.go", "package a; " + first, ""},
		{"complete", "internal/b/b.go", "package b; " + first, ""},
		{"complete", "a/a.go", "package a; " + grown, `Run "make baseline"`},
		{"extend", "a/a.go", "package a; " + grown, ""},
		{"complete", "a/a.go", "package a; " + first, "G: removed"},
		{"extend", "a/a.go", "package a; " + broken, "F: changed from func(int) to func(string)"},
		{"replace", "a/a.go", "package a; " + broken, ""},
		{"extend", "c/c.go", "package c", ""},
		{"complete", "c/c.go", "package main", "the package is gone"},
	} {
		out, err := runAPICheck(t, dir, step.mode, map[string]string{step.file: step.source})
		if (err == nil) != (step.complaint == "") || !strings.Contains(string(out), step.complaint) {
			t.Fatalf("step %d, %+v: %v\n%s", i, step, err, out)
		}
	}
	if baseline, err := os.ReadFile(filepath.Join(dir, "a.export")); err != nil || bytes.Contains(baseline, []byte(dir)) {
		t.Errorf("the baseline is missing, or names the folder that it was made in: %v", err)
	}
}

func TestAPICheckFollowsATypeThatMovedAndLeftAnAlias(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	const (
		types   = "type T struct{ X int }; type N int; const C N = 1"
		aliases = `package a; import "example.com/m/b"; type (T = b.T; N = b.N); const C = b.C; func F(T) {}`
		user    = `package c; import "example.com/m/a"; func G(*a.T) {}`
	)
	if out, err := runAPICheck(t, dir, "extend", map[string]string{"a/a.go": "package a; func F(T) {}; " + types, "c/c.go": user}); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, step := range []struct{ from, to, complaint string }{
		{"X int", "Y int", "T.X: removed"},
		{"= 1", "= 2", "C: value changed"},
		{"*a.T", "a.T", "G: changed from func(*example.com/m/a.T) to func(example.com/m/a.T)"},
		{"X int", "X, Y int", ""},
	} {
		edit := strings.NewReplacer(step.from, step.to).Replace
		out, err := runAPICheck(t, dir, "extend", map[string]string{"a/a.go": aliases, "b/b.go": edit("package b; " + types), "c/c.go": edit(user)})
		if (err == nil) != (step.complaint == "") || !strings.Contains(string(out), step.complaint) {
			t.Fatalf("%+v: %v\n%s", step, err, out)
		}
	}
}
