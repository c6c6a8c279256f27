package doctor

import (
	"context"
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/nbd"
)

// nbdDriver asks the driver only if it is there, since the question alone makes the kernel load it.
func (e *exam) nbdDriver(context.Context) []Finding {
	load := e.sudo("modprobe", "nbd")
	lacking := func(format string, args ...any) Finding {
		return warning(format+"; --nbd-socket works without it", args...).failIf(e.needsNBD, exit.Failure)
	}
	modules := path.Join("/lib/modules", e.text("/proc/sys/kernel/osrelease"))
	switch {
	case e.has("/sys/module/nbd"):
		if err := e.checkNBD(); err != nil && !errors.Is(err, nbd.ErrPermission) {
			return lacking("the driver is loaded, but out of reach from here (%v)", err).
				fix("Run iserctl in the host's network namespace, as with", e.sudo("nsenter", "--target=1", "--net", e.program, "doctor")).only()
		}
		return ok("the driver is loaded").only()
	case strings.Contains(e.text(modules+"/modules.dep"), "/nbd.ko"):
		return warning("the driver is not loaded yet; a login as root tries to load it").fix("Load it now", load).only()
	case e.has(modules):
		return lacking("the driver is not loaded, and %s has no such module", modules).
			fix("Install this kernel's modules, or a kernel with CONFIG_BLK_DEV_NBD, then", load).only()
	}
	return lacking("the driver is not loaded, and there is no %s", modules).
		fix("Load it on the host if this is a container, or else reboot into an installed kernel first", load).only()
}

func (e *exam) deviceAilments(s *record.Status) (findings []Finding) {
	if err := s.CheckTakeover(); err != nil {
		findings = append(findings, warning("%v", err).fix("Boot a later kernel than this one", shell.Command("uname", "-r")))
	}
	// The scheduler's own file cannot be read while a write to the queue waits for the disk.
	if queue := path.Join("/sys/block", path.Base(s.Device), "queue"); e.has(queue + "/iosched") {
		findings = append(findings, warning("%s has an I/O scheduler, so the kernel keeps a copy of every write in flight", s.Device).
			fix("Have udev and tuning tools leave it alone, then", e.sudo("sh", "-c", "echo none >"+queue+"/scheduler")))
	}
	return findings
}

func (e *exam) permissions(context.Context) []Finding {
	const short = "without %s, a kernel device can hang when memory is short"
	show := func(f Finding) []Finding {
		if e.uid != 0 {
			return f.fix("Check as root, and log in as root too", e.sudo(e.program, "doctor")).only()
		}
		return f.fix("Grant them in the container's or the unit's settings, outside any user namespace. These are in effect",
			shell.Command("setpriv", "--dump")).only()
	}
	switch {
	case !e.may(unix.CAP_SYS_ADMIN) || !e.may(unix.CAP_NET_ADMIN):
		return show(warning("/dev/nbdX needs CAP_SYS_ADMIN and CAP_NET_ADMIN, as root has, and /dev/ublkbN the first; --nbd-socket works without them").
			failIf(e.needsNBD || e.needsUblk && !e.may(unix.CAP_SYS_ADMIN), exit.Permission))
	case !e.may(unix.CAP_IPC_LOCK):
		return show(warning(short, "CAP_IPC_LOCK"))
	case !e.may(unix.CAP_SYS_RESOURCE):
		return show(warning(short, "CAP_SYS_RESOURCE"))
	}
	return ok("this user may attach /dev/nbdX").only()
}
