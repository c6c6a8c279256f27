package doctor

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/base/size"
)

const (
	nodeFolder = "/dev/infiniband"
	noDevice   = "there is no RDMA device"

	// ampleMemlock is the limit from which a connection of rdma-core gets all that it asks for.
	ampleMemlock = 64 << 20
)

// fault reports, and keeps for the steps of a login, why rdma-core cannot work.
func (e *exam) fault(f Finding) []Finding {
	if e.rdmaFault.Fix == "" {
		e.rdmaFault = f
	}
	return f.failIf(e.needsRDMA, exit.Transport).only()
}

func (e *exam) rdmaDevices(context.Context) []Finding {
	devices := e.list(deviceFolder)
	for _, device := range devices {
		e.ports = append(e.ports, e.readPorts(device)...)
	}
	switch {
	case devices == nil && !e.needsRDMA:
		return skipped(noDevice + "; the iwarp provider and iscsi:// need none").only()
	case devices == nil:
		return e.fault(warning(noDevice + ", and rdma-core needs one").fix(e.addDevice("INTERFACE")))
	case !e.has("/sys/class/misc/rdma_cm"):
		return e.fault(warning("%s: the kernel's connection manager for programs is not loaded", strings.Join(devices, ", ")).
			fix("Load it", e.sudo("modprobe", "rdma_ucm")))
	}
	verbs := slices.DeleteFunc(e.list("/sys/class/infiniband_verbs"), func(name string) bool { return !strings.HasPrefix(name, "uverbs") })
	for _, name := range append(verbs, "rdma_cm") {
		node := path.Join(nodeFolder, name)
		if err := unix.Access(e.path(node), unix.R_OK|unix.W_OK); errors.Is(err, fs.ErrNotExist) {
			return e.fault(warning("%s is missing", node).
				fix("Give a container the host's "+nodeFolder+", or else have udev make it", e.sudo("udevadm", "trigger", "--action=add",
					"--subsystem-match=infiniband_verbs", "--subsystem-match=misc")))
		} else if err != nil {
			return e.fault(warning("cannot use %s: %v", node, err).
				fix("Let every user open it, as is the default", e.sudo("chmod", "a+rw", node)))
		}
	}
	return ok("%s", strings.Join(devices, ", ")).only()
}

func (e *exam) addDevice(link string) (advice, command string) {
	return "Load the adapter's driver, or make a soft RoCE device",
		e.sudo("modprobe", "rdma_rxe") + " && " + e.sudo("rdma", "link", "add", "rxe_"+link, "type", "rxe", "netdev", link)
}

func (e *exam) rdmaLibraries(context.Context) []Finding {
	var f Finding
	switch err := e.loadRDMA(); {
	case err == nil:
		return ok("libibverbs and librdmacm load").only()
	case !e.hasRDMACore:
		f = warning("this iserctl was built without the rdma-core provider").
			fix("Install the package, or build with a C compiler in iserctl's source tree", "CGO_ENABLED=1 make build")
	default:
		f = warning("cannot load rdma-core: %v", err).fix(e.installLibraries())
	}
	if e.ports == nil && !e.needsRDMA {
		return skipped("%s; only an RDMA device would need it", f.Detail).only()
	}
	return e.fault(f)
}

func (e *exam) installLibraries() (advice, command string) {
	const what = "libibverbs, librdmacm and the device's own library"
	if e.has("/usr/bin/dnf") {
		return "Install " + what, e.sudo("dnf", "install", "librdmacm", "libibverbs")
	}
	return "Install " + what + ". On Debian and Ubuntu", e.sudo("apt-get", "install", "librdmacm1", "ibverbs-providers")
}

// rdmaPorts only warns, since an adapter's second port is often unused. The route knows which one counts.
func (e *exam) rdmaPorts(context.Context) (findings []Finding) {
	if e.ports == nil {
		return skipped(noDevice).only()
	}
	for _, p := range e.ports {
		if p.active() {
			findings = append(findings, ok("%v is active, on %s", p, p.layer))
		} else {
			findings = append(findings, e.portDown(p))
		}
	}
	return findings
}

func (e *exam) portDown(p port) Finding {
	switch {
	case p.layer == "InfiniBand" && p.physical == "LinkUp":
		return warning("%v has a link, but no subnet manager has made it active", p).
			fix("If the switch has none, start one on one host", e.sudo("systemctl", "start", "opensm"))
	case len(p.links) > 0:
		return warning("%v is down", p).fix(e.bringUp(p.links[0]))
	}
	return warning("%v is down", p).fix("Check the cable and the switch, until the state is ACTIVE", shell.Command("rdma", "link", "show", p.name))
}

func (e *exam) bringUp(link string) (advice, command string) {
	return "Check the cable and the switch, and bring the interface up", e.sudo("ip", "link", "set", "dev", link, "up")
}

func (e *exam) lockedMemory(context.Context) []Finding {
	switch {
	case e.ports == nil:
		return skipped("only an RDMA device needs it").only()
	case e.may(unix.CAP_IPC_LOCK) || e.memlock == unix.RLIM_INFINITY:
		return ok("there is no limit").only()
	case !e.memlockIsLow():
		return ok("the limit is %v", size.Bytes(e.memlock)).only()
	}
	return warning("the limit is %v; below %v, rdma-core keeps fewer commands in flight, or none", size.Bytes(e.memlock), size.Bytes(ampleMemlock)).
		fix(e.raiseMemlock()).only()
}

func (e *exam) memlockIsLow() bool { return !e.may(unix.CAP_IPC_LOCK) && e.memlock < ampleMemlock }

func (e *exam) raiseMemlock() (advice, command string) {
	return "Lift it for this shell (in a unit, LimitMEMLOCK=infinity)", e.sudo("prlimit", "--memlock=unlimited", "--pid") + " $$"
}
