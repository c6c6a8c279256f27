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

func TestAPICheckFailsOnABreakAndAsksAboutAnAddition(t *testing.T) {
	script, err := filepath.Abs("api")
	if err != nil {
		t.Fatal(err)
	}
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
		for name, text := range map[string]string{"go.mod": "module example.com/m\ngo 1.26\n", step.file: step.source} {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		cmd := exec.Command(script, ".")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "BASELINE="+step.mode)
		out, err := cmd.CombinedOutput()
		if (err == nil) != (step.complaint == "") || !strings.Contains(string(out), step.complaint) {
			t.Fatalf("step %d, %+v: %v\n%s", i, step, err, out)
		}
	}
	if baseline, err := os.ReadFile(filepath.Join(dir, "a.export")); err != nil || bytes.Contains(baseline, []byte(dir)) {
		t.Errorf("the baseline is missing, or names the folder that it was made in: %v", err)
	}
}
