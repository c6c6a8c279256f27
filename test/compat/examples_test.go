package compat

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var internalPath = regexp.MustCompile(`/internal\b`)

func TestEveryPublicPackageHasAnExampleThatCanBePasted(t *testing.T) {
	t.Parallel()
	const format = `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}} {{.Dir}}{{end}}`
	list, err := exec.Command("go", "list", "-f", format, "../../...").Output()
	check(t, err)
	if !strings.Contains(string(list), module+"/client ") {
		t.Fatalf("the list of packages lacks client:\n%s", list)
	}
	for line := range strings.Lines(string(list)) {
		path, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
		if internalPath.MatchString(path) {
			continue
		}
		names, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
		check(t, err)
		found := 0
		for _, name := range names {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
			check(t, err)
			found += checkExamples(t, name, file)
		}
		if found == 0 {
			t.Errorf("%s has no Example", path)
		}
	}
}

// checkExamples returns how many the file has.
func checkExamples(t *testing.T, name string, file *ast.File) int {
	examples := doc.Examples(file)
	if len(examples) == 0 {
		return 0
	}
	for _, imported := range file.Imports {
		if internalPath.MatchString(imported.Path.Value) {
			t.Errorf("%s has an Example, and imports %s, which another module cannot", name, imported.Path.Value)
		}
	}
	for _, example := range examples {
		if example.Play == nil {
			t.Errorf("%s: Example%s needs something from another file of its package", name, example.Name)
		}
	}
	return len(examples)
}
