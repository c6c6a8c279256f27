package doctor

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
)

// ublkDriver is skipped where --ublk would fail and nothing uses it. A device that is
// attached needs the driver for its takeover and its logout.
func (e *exam) ublkDriver(context.Context) []Finding {
	needed := e.needsUblk || slices.ContainsFunc(e.entries, func(a attach.Entry) bool { return a.Frontend == option.Ublk })
	lacking := func(code exit.Code, cause, advice, fix string) []Finding {
		if !needed {
			return skipped("%s; only --ublk needs it", cause).only()
		}
		return failed(code, "%s", cause).fix(advice, fix).only()
	}
	modules := path.Join("/lib/modules", e.text("/proc/sys/kernel/osrelease"))
	switch {
	case e.text("/proc/sys/kernel/io_uring_disabled") == "2":
		return lacking(exit.Permission, "io_uring is turned off", "Allow it to root, and keep that in /etc/sysctl.d", e.sudo("sysctl", "kernel.io_uring_disabled=1"))
	case e.has("/sys/module/ublk_drv"):
	case strings.Contains(e.text(modules+"/modules.dep"), "/ublk_drv.ko"):
		return ok("the driver is installed, and a login with --ublk loads it").only()
	default:
		return lacking(exit.Failure, "the driver is not loaded, and is not in "+modules,
			"Install a kernel with CONFIG_BLK_DEV_UBLK, then, on the host if this is a container", e.sudo("modprobe", "ublk_drv"))
	}
	switch support, err := e.checkUblk(); {
	case errors.Is(err, ublk.ErrPermission):
		return skipped("the driver is loaded, and only root may ask it more").only()
	case errors.Is(err, ublk.ErrForbidden):
		return lacking(exit.Permission, err.Error(), "See whether this process has a seccomp filter", shell.Command("grep", "Seccomp", "/proc/self/status"))
	case err != nil:
		return lacking(exit.Failure, err.Error(), "See what the kernel and /dev have", "uname -r && ls -l /dev/ublk-control")
	case support.Tuples:
		return ok("the driver is loaded, and carries an application's tuples").only()
	case support.Growth:
		return ok("the driver is loaded; it carries no tuples, which needs Linux 7.0").only()
	}
	return ok("the driver is loaded; it carries no tuples, which needs Linux 7.0, and cannot grow a disk, which needs 6.16").only()
}

// ublkAilments finds ext4 without a journal, which changes blocks while they are being
// written. The kernel's tuples for them are then wrong, and the writes fail.
func (e *exam) ublkAilments(device string) (findings []Finding) {
	const mounted = "/sys/fs/ext4"
	disk := path.Base(device)
	generate := path.Join("/sys/block", disk, "integrity/write_generate")
	for _, name := range e.list(mounted) {
		ours := name == disk || strings.HasPrefix(name, disk+"p")
		if ours && e.text(generate) == "1" && e.text(path.Join(mounted, name, "journal_task")) == "<none>" {
			findings = append(findings, warning("the filesystem on /dev/%s has no journal, so its writes can fail the kernel's own tuples", name).
				fix("Have iserctl make the tuples of ordinary writes", e.sudo("sh", "-c", "echo 0 >"+generate)))
		}
	}
	return findings
}
