package doctor

import (
	"context"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/saved"
)

const (
	bootUnit  = "iserctl.service"
	diskUnit  = "iserctl@.service"
	udevRules = "61-iserctl.rules"

	unitFolder  = "systemd/system"
	rulesFolder = "udev/rules.d"
)

// prefixes are where systemd and udev look, in the order in which they do.
var prefixes = []string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"}

func (e *exam) boot(context.Context) []Finding {
	switch {
	case e.automatic == 0:
		return skipped("nothing is saved to start at boot").only()
	case !e.has("/run/systemd/system"):
		return skipped(`systemd is not running; have this machine's init run "iserctl restore"`).only()
	case e.savedDir != saved.SystemDir:
		return skipped("the units restore only what is in %s", saved.SystemDir).only()
	}
	const effect = "nothing is restored at boot"
	for _, unit := range []string{bootUnit, diskUnit} {
		if f, broken := e.checkFile(unitFolder, unit, effect); broken {
			return f.only()
		}
	}
	if !slices.ContainsFunc(prefixes, e.wantsBootUnit) {
		return warning("no target wants %s, so %s", bootUnit, effect).
			fix("Add it", e.sudo("systemctl", "add-wants", "remote-fs.target", bootUnit)).only()
	}
	return ok("%s restores %s", bootUnit, count(e.automatic, "attachment")).only()
}

func (e *exam) wantsBootUnit(prefix string) bool {
	units := path.Join(prefix, unitFolder)
	return slices.ContainsFunc(e.list(units), func(name string) bool {
		return strings.HasSuffix(name, ".wants") && slices.Contains(e.list(path.Join(units, name)), bootUnit)
	})
}

func (e *exam) stableNames(context.Context) []Finding {
	if !e.has("/run/udev/control") {
		return skipped("udev is not running").only()
	}
	f, broken := e.checkFile(rulesFolder, udevRules, "disks get no links in /dev/disk/by-id and by-path")
	switch {
	case !broken:
		return ok("%s is installed", udevRules).only()
	case !e.needsNBD && !e.needsUblk && !slices.ContainsFunc(e.entries, func(a attach.Entry) bool { return a.Frontend.IsDevice() }):
		return skipped("%s; no kernel device is attached or saved", f.Detail).only()
	}
	return f.only()
}

// startsProgram matches the line of a unit or a rule that runs iserctl.
var startsProgram = regexp.MustCompile(`(?m)(?:^ExecStart=|IMPORT\{program\}=")(/[^\s"]+)`)

// checkFile looks at the copy of a unit or of the rules that is in effect.
func (e *exam) checkFile(folder, name, effect string) (f Finding, broken bool) {
	const install = "Install the package, or run this in iserctl's source tree"
	for _, prefix := range prefixes {
		file := path.Join(prefix, folder, name)
		if to, _ := os.Readlink(e.path(file)); to == os.DevNull {
			return warning("%s is masked, so %s", name, effect).fix("Remove the mask", e.sudo("rm", file)), true
		}
		if !e.has(file) {
			continue
		}
		if m := startsProgram.FindStringSubmatch(e.text(file)); m != nil && !e.has(m[1]) {
			return warning("%s runs %s, which is missing, so %s", file, m[1], effect).fix(install, e.sudo("make", "install")), true
		}
		return Finding{}, false
	}
	return warning("%s is not installed, so %s", name, effect).fix(install, e.sudo("make", "install")), true
}
