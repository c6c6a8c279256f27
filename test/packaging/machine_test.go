package packaging

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A machine is a shell outside the checkout, whose installations go under a root of its own.
type machine struct {
	t    *testing.T
	rig  *harness.Rig
	home string // where commands run
	root string
}

// prelude sends make's products to the current folder, and installations to $ROOT.
// Without -trimpath, the builds find most of their packages in Go's cache.
const prelude = `
cd "$HERE"
unset MAKEFLAGS MAKELEVEL PREFIX
make() { command make -C "$CHECKOUT" BIN="$HERE/bin" DIST="$HERE/dist" DESTDIR="$ROOT" RELEASE_FLAGS= "$@"; }
dpkg() { command dpkg --root="$ROOT" --log=/dev/null --force-not-root,script-chrootless,depends "$@"; }
sudo() { PATH=$PATH:/usr/sbin:/sbin "$@"; }
`

func newMachine(t *testing.T) *machine {
	t.Helper()
	for _, tool := range []string{"bash", "make", "gcc", "git"} {
		harness.Need(t, tool)
	}
	checkout, err := filepath.Abs("../..")
	check(t, err)
	m := &machine{t: t, rig: harness.NewWithProgram(t, "bash")}
	m.home, m.root = m.rig.Path("home"), m.rig.Path("root")
	m.rig.Env = []string{"CHECKOUT=" + checkout, "HERE=" + m.home, "ROOT=" + m.root}
	check(t, os.Mkdir(m.home, 0o700))
	check(t, os.Mkdir(m.root, 0o700))
	return m
}

// try runs commands up to the first that fails.
func (m *machine) try(commands ...string) harness.Result {
	m.t.Helper()
	return m.rig.Run("-c", prelude+"{ "+strings.Join(commands, "; } && { ")+"; }")
}

// run returns what commands print. They must succeed.
func (m *machine) run(commands ...string) string {
	m.t.Helper()
	r := m.try(commands...)
	if r.Code != 0 {
		m.t.Fatalf("%q exited %d:\n%s%s", commands, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// files lists what is installed, without folders and dpkg's own records.
func (m *machine) files() (names []string) {
	m.t.Helper()
	check(m.t, fs.WalkDir(os.DirFS(m.root), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && !strings.HasPrefix(name, "var/lib/dpkg/") {
			names = append(names, "/"+name)
		}
		return err
	}))
	return names
}

// expectFiles checks for what every installation has, and for those that differ.
func expectFiles(t *testing.T, have []string, prefix string, others ...string) {
	t.Helper()
	for _, name := range append(others,
		"bin/iserctl", "lib/systemd/system/iserctl.service", "lib/systemd/system/iserctl@.service", "lib/systemd/system/iserctl-disks.target",
		"lib/systemd/system/iserctl-volumes.target", "lib/udev/rules.d/71-iserctl.rules",
		"lib/systemd/system/remote-fs.target.wants/iserctl.service", "lib/udev/rules.d/61-iserctl.rules",
		"lib/systemd/system/iserctl-target.service", "share/iserctl/target.toml",
		"lib/modules-load.d/iserctl.conf", "share/bash-completion/completions/iserctl", "share/fish/vendor_completions.d/iserctl.fish",
	) {
		if !slices.Contains(have, prefix+"/"+name) {
			t.Errorf("%s is not under %s: %q", name, prefix, have)
		}
	}
}

// expectWorking runs the demo of an installed binary that has every provider, and returns its commit.
func expectWorking(t *testing.T, binary string) (commit string) {
	t.Helper()
	r := harness.NewWithProgram(t, binary)
	r.Demo()
	var version struct {
		Commit    string
		Providers []string
	}
	r.JSON(&version, "version")
	if want := []string{"iwarp", "rdma-core", "tcp"}; !slices.Equal(version.Providers, want) {
		t.Errorf("the providers are %q, want %q", version.Providers, want)
	}
	return version.Commit
}
