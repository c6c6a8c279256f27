package main

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	// The slow scripts only wait, so they need no core of their own.
	_ = flag.Set("test.parallel", "6")
	// A binary with the race detector would linger for a second at each exit.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	testscript.Main(m, map[string]func(){"iserctl": main})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

func runScripts(t *testing.T, dir string) {
	t.Helper()
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", env.Getenv("PATH")+":/usr/sbin")
			env.Setenv("ISERCTL_RUNTIME_DIR", filepath.Join(env.WorkDir, "run"))
			env.Setenv("ISERCTL_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			env.Setenv("ISERCTL_CONFIG_DIR", filepath.Join(env.WorkDir, "config"))
			// An attachment's standard error reaches nobody, so race reports go to files.
			env.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(env.WorkDir, "race"))
			env.Values[jobsKey{}] = jobs{}
			env.Defer(func() {
				if left := leftovers(env.WorkDir); left != nil {
					t.Errorf("%s left behind: %s", filepath.Base(env.WorkDir), strings.Join(left, ", "))
				}
			})
			return nil
		},
		Cmds: scriptCommands,
	})
}

func TestEveryHelpHasAnExample(t *testing.T) {
	root := newRootCommand()
	for _, cmd := range append(root.Commands(), root) {
		if !cmd.Hidden && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
	}
}
