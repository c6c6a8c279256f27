package doctor

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/capability"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// machine is the host and this process as the checks see them. Tests make up their own.
type machine struct {
	root    string // goes before the paths of the system's files
	program string // as the user typed it
	uid     int
	viaSudo bool

	capabilities capability.Set // those that count outside a user namespace
	memlock      uint64         // bytes

	hasRDMACore bool
	loadRDMA    func() error
	deviceAt    func(ctx context.Context, addr string) string
	linkAddrs   func(link string) []netip.Addr
	checkNBD    func() error // loads the driver if it is missing
	checkUblk   func() (ublk.Support, error)
}

func thisMachine() machine {
	m := machine{
		root: "/", program: os.Args[0], uid: os.Geteuid(), capabilities: capability.OnHost(),
		hasRDMACore: rdmacore.BuiltIn, loadRDMA: rdmacore.Load, checkNBD: nbd.CheckKernel, checkUblk: ublk.CheckKernel,
		deviceAt: rdmacore.DeviceFor, linkAddrs: linkAddrs,
	}
	m.viaSudo = m.uid == 0 && os.Getenv("SUDO_USER") != ""
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	m.memlock = limit.Cur
	return m
}

func (m *machine) may(what int) bool { return m.capabilities.Has(what) }

func (m *machine) path(name string) string { return filepath.Join(m.root, name) }

func (m *machine) has(name string) bool {
	_, err := os.Stat(m.path(name))
	return err == nil
}

// text returns a file's content, or nothing if it cannot be read.
func (m *machine) text(name string) string {
	content, _ := os.ReadFile(m.path(name))
	return strings.TrimSpace(string(content))
}

// list returns the names in a folder, or none if it cannot be read.
func (m *machine) list(folder string) (names []string) {
	files, _ := os.ReadDir(m.path(folder))
	for _, f := range files {
		names = append(names, f.Name())
	}
	return names
}
