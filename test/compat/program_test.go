package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/tool/targetcmd"
)

const module = "github.com/iserctl/iserctl"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestManualsProgramWritesAndReadsAProtectedBlockFromAnotherModule(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../..")
	check(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs/go.md"))
	check(t, err)
	_, program, _ := strings.Cut(string(page), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	url := "iser://127.0.0.1/" + targetcmd.DefaultName + "/0"
	if !strings.Contains(program, url) || strings.Count(program, "\n") > 15 {
		t.Fatalf("want a program of at most 15 lines that opens %s, but the page has:\n%s", url, program)
	}
	var want string
	for _, comment := range regexp.MustCompile(` // (.*\n)`).FindAllStringSubmatch(program, -1) {
		want += comment[1]
	}

	target := clienttest.NewTarget(nil)
	defer target.Close()
	sums, err := os.ReadFile(filepath.Join(root, "go.sum")) // in place of the checksum database
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(strings.Replace(program, url, target.URL, 1)), 0o600))
	var printed []byte
	for _, args := range [][]string{
		{"mod", "init", "example.com/hello"},
		{"mod", "edit", "-replace", module + "=" + root},
		{"run", "-mod=mod", "."}, // "go mod tidy" would also fetch what the dependencies' tests import
	} {
		var complaints strings.Builder
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off"), &complaints
		if printed, err = cmd.Output(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, &complaints)
		}
	}
	if string(printed) != want {
		t.Errorf("the program printed:\n%sand its comments say:\n%s", printed, want)
	}

	disk, err := client.Open(t.Context(), target.URL, nil)
	check(t, err)
	defer disk.Close()
	got := make([]byte, 5)
	if _, err := disk.ReadAt(got, 0); err != nil || string(got) != "hello" || disk.LUN().Stats().PIBlocksVerified != 1 {
		t.Errorf("the disk has %q, %v; want hello in a protected block", got, err)
	}
}
