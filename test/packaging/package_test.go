package packaging

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestHeavyMakePackage(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"dpkg", "rpm", "qemu-aarch64", "qemu-x86_64"} {
		harness.Need(t, tool)
	}
	m := newMachine(t)
	m.run(installCommand(t, "make package"), "cd dist", "sha256sum --check SHA256SUMS")
	on := func(t *testing.T) *machine { return &machine{t, m.rig, m.home, m.root} }

	t.Run("the deb works", func(t *testing.T) {
		expectFiles(t, on(t).files(), "/usr", "share/man/man1/iserctl-login.1.gz", "share/zsh/vendor-completions/_iserctl")
		expectWorking(t, m.root+"/usr/bin/iserctl")
	})

	t.Run("the deb is reinstalled and removed, and keeps only saved attachments", func(t *testing.T) {
		m := on(t)
		out := m.run(`mkdir "$ROOT/etc/iserctl"`, `touch "$ROOT/etc/iserctl/disk.toml"`, "sudo dpkg -i dist/*.deb")
		if strings.Contains(out, "no longer restored") {
			t.Errorf("an upgrade speaks of removal:\n%s", out)
		}
		if out := m.run("sudo dpkg --purge iserctl"); !strings.Contains(out, "/etc/iserctl are kept") {
			t.Errorf("the removal does not speak of the records:\n%s", out)
		}
		if left := m.files(); !slices.Equal(left, []string{"/etc/iserctl/disk.toml"}) {
			t.Errorf("left behind: %q", left)
		}
		if _, err := os.Stat(m.root + "/usr"); err == nil {
			t.Error("folders are left under /usr")
		}
	})

	t.Run("the rpm has the same files", func(t *testing.T) {
		const rpm = `rpm --dbpath "$HERE/rpmdb" --query --package dist/*.rpm `
		expectFiles(t, strings.Fields(on(t).run(rpm+"--list")), "/usr", "share/man/man1/iserctl-login.1.gz", "share/zsh/site-functions/_iserctl")
		if out := on(t).run(rpm+"--scripts", rpm+"--requires"); !strings.Contains(out, "daemon-reload") || !strings.Contains(out, "libc.so.6(GLIBC_") {
			t.Errorf("it lacks its scripts, or asks for no C library:\n%s", out)
		}
	})

	for arch, emulator := range map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"} {
		t.Run("the binary for "+arch+" is static and runs", func(t *testing.T) {
			path := filepath.Join(m.home, "dist", "iserctl-linux-"+arch)
			binary, err := elf.Open(path)
			check(t, err)
			defer binary.Close()
			if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
				t.Error("it needs a dynamic loader")
			}
			if out := harness.Tool(t, emulator, path, "version"); !strings.Contains(out, "linux/"+arch) || !strings.Contains(out, " iwarp tcp\n") {
				t.Errorf("its version is:\n%s", out)
			}
		})
	}
}
