package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

func output(t *testing.T, root *cobra.Command, args ...string) string {
	t.Helper()
	var out strings.Builder
	root.SetOut(&out)
	root.SetErr(io.Discard)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestShellIsOfferedValuesDevicesAndRecords(t *testing.T) {
	const url = "iser://192.0.2.7:3260/iqn.2003-01.com.example:disks/0"
	run, config := t.TempDir(), t.TempDir()
	t.Setenv(rundir.Env, run)
	t.Setenv(saved.DirEnv, config)
	if err := os.Chmod(run, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"0123456789abcdef.json": `{"version": 1, "url": "` + url + `", "device": "/dev/nbd3"}`,
		"1123456789abcdef.json": `{"version": 1, "device": "/srv/two\nlines"}`,
	} {
		if err := os.WriteFile(filepath.Join(run, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	u, _ := connect.ParseURL(strings.Replace(url, "//", "//user%the-secret@", 1))
	name, err := saved.Dir(config).Put(saved.Attachment{Options: option.Login{Options: connect.Options{URL: u}}})
	if err != nil {
		t.Fatal(err)
	}

	const files, noFiles = ":0\n", ":4\n" // cobra's last line
	for line, want := range map[string]string{
		"logout ":                       "/dev/nbd3\t" + url + "\n" + noFiles,
		"logout is":                     url + "\t/dev/nbd3\n" + noFiles,
		"logout /dev/nbd3 ":             noFiles,
		"reservation show ":             "/dev/nbd3\t" + url + "\n" + noFiles,
		"bench ":                        "/dev/nbd3\t" + url + "\n" + noFiles,
		"stats disks":                   name + "\t" + url + "\n" + noFiles,
		"login ":                        url + "\t/dev/nbd3\n" + noFiles,
		"restore ":                      name + "\t" + url + "\n" + noFiles,
		"demo ":                         noFiles,
		"login --pi ":                   "auto\nrequire\noff\n" + noFiles,
		"login --queues ":               noFiles,
		"login --chap-file ":            files,
		"target --lun ":                 files,
		"target --block-size ":          "512\n4096\n" + noFiles,
		"bench --pattern ":              "read\nwrite\nrw\nrandread\nrandwrite\nrandrw\n" + noFiles,
		"reservation reserve --type ex": "exclusive-access\nexclusive-access-registrants-only\nexclusive-access-all-registrants\n" + noFiles,
	} {
		root := newRootCommand()
		addCompletions(root)
		got := output(t, root, strings.Split(cobra.ShellCompRequestCmd+" "+line, " ")...)
		if got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestVersionFlagDescribesTheBuild(t *testing.T) {
	root := newRootCommand()
	if root.Flag("version") == nil {
		addVersionFlag(root)
	}
	if got := output(t, root, "--version"); !strings.HasPrefix(got, "iserctl ") || !strings.Contains(got, "\nproviders  iwarp ") {
		t.Errorf("got %q", got)
	}
}
