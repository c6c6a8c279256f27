package packaging

import (
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestHeavyMakeInstallWorksAndUninstallLeavesNoFile(t *testing.T) {
	t.Parallel()
	harness.Need(t, "mandoc")
	m := newMachine(t)
	m.run(`mkdir -p "$ROOT/etc/needrestart/conf.d"`, installCommand(t, "make install"))
	expectFiles(t, m.files(), "/usr/local", "share/man/man1/iserctl-login.1", "share/zsh/site-functions/_iserctl")
	m.run(`test -e "$ROOT/etc/needrestart/conf.d/iserctl.conf"`)
	commit := expectWorking(t, m.root+"/usr/local/bin/iserctl")
	if want := m.run(`cd "$CHECKOUT"`, `[ ! -e .git ] || git rev-parse HEAD`); commit != strings.TrimSpace(want) {
		t.Errorf("the commit is %q, want %q", commit, want)
	}

	named := m.run(`grep -rhoE '/[^ "=]*bin/iserctl' "$ROOT/usr/local/lib" | sort -u`)
	if named != "/usr/local/bin/iserctl\n" {
		t.Errorf("the units and rules run:\n%s", named)
	}
	// The pages have no date, so that a build can be repeated.
	if faults := m.try(`mandoc -T lint -W warning "$ROOT"/usr/local/share/man/man1/* 2>&1 | grep -v 'missing date'`).Stdout; faults != "" {
		t.Errorf("the man pages have faults:\n%s", faults)
	}

	m.run("make uninstall")
	for _, prefix := range []string{"relative", "/with space", "/100%"} {
		if r := m.try("make install PREFIX='" + prefix + "'"); r.Code == 0 || !strings.Contains(r.Stderr, "PREFIX must be") {
			t.Errorf("PREFIX=%s: %+v", prefix, r)
		}
	}
	if left := m.files(); left != nil {
		t.Errorf("left behind: %q", left)
	}
}

// The clone is of a repository of the checkout's files, so it has those that are not committed yet.
// With fixed dates and without the paths of this run, Go's build cache serves the next one.
func TestHeavyGoInstallInACloneWorksAndKnowsItsCommit(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.rig.Env = append(m.rig.Env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+m.home+"/gitconfig",
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z")
	want := m.run(
		`git init --quiet --bare --initial-branch=main repository`,
		`export GIT_DIR=$HERE/repository GIT_WORK_TREE=$CHECKOUT`,
		`cd "$CHECKOUT"`, `git add --all`, `git -c user.name=test -c user.email=test@example.com commit --quiet -m test`,
		`git rev-parse HEAD`)
	m.run(
		`git clone --quiet repository clone`, `cd clone`,
		`export GOFLAGS=-trimpath GOBIN=$ROOT/bin`,
		installCommand(t, "go install"))
	if commit := expectWorking(t, m.root+"/bin/iserctl"); commit+"\n" != want {
		t.Errorf("the commit is %q, want %q", commit, want)
	}
	if files := m.files(); len(files) != 1 {
		t.Errorf("removing the binary would not remove all of %q", files)
	}
}
