//go:build cgo

package rdmacore

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

var (
	errClosed        = errors.New("the connection is closed")
	errPeerClosed    = errors.New("the peer closed the connection")
	errFlushed       = errors.New("the peer or the RDMA device ended the connection")
	errDeviceRemoved = errors.New("the RDMA device was removed")
	errAddrChanged   = errors.New("the local address moved to another RDMA device")
)

// lack marks the error of a mode that a device does not have, as opposed to one that is broken.
type lack struct{ error }

func (l lack) Unwrap() []error { return []error{l.error, errors.ErrUnsupported} }

func lackIf(lacking bool, err error) error {
	if lacking && err != nil {
		return lack{err}
	}
	return err
}

// deviceFolder lists the devices. Tests change it.
var deviceFolder = "/sys/class/infiniband"

func noLibrary(err error) error {
	return fmt.Errorf("%w: cannot load rdma-core (%w); install it (on Debian: librdmacm1 and ibverbs-providers)", verbs.ErrNoDevice, err)
}

// noManager explains why the connection manager could not be opened.
func noManager(err error) error {
	devices, _ := os.ReadDir(deviceFolder)
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE), errors.Is(err, syscall.ENOMEM):
		return err
	case len(devices) == 0:
		return fmt.Errorf(`%w on this machine; load the adapter's driver, or make a soft one with "rdma link add"`, verbs.ErrNoDevice)
	}
	return fmt.Errorf(`%w can be opened (%w); run "modprobe rdma_ucm", install the device's library (on Debian: `+
		`ibverbs-providers), and allow access to /dev/infiniband`, verbs.ErrNoDevice, err)
}

// noRoute explains a failure to resolve an address.
func noRoute(to netip.Addr, err error) error {
	if !errors.Is(err, syscall.ENODEV) && !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return fmt.Errorf("%w: no RDMA route to %v (%w); check the address and the link", verbs.ErrUnreachable, to, err)
	}
	// A port that is down has no addresses, and may come back.
	if down := portsDown(); len(down) > 0 {
		return fmt.Errorf(`no working device has the route to %v (compare "ip route get" with "rdma link"); if it leads through this port: %w`,
			to, portDown(strings.Join(down, ", ")))
	}
	return fmt.Errorf(`%w has the route to %v; compare "ip route get" with "rdma link"`, verbs.ErrNoDevice, to)
}

func portDown(port string) error {
	return fmt.Errorf(`%w: RDMA port %s is down (check its cable, "ip link" and, on InfiniBand, the subnet manager)`, verbs.ErrUnreachable, port)
}

// portsDown names the ports that are not active, as "rdma link" does.
func portsDown() (ports []string) {
	files, _ := filepath.Glob(filepath.Join(deviceFolder, "*", "ports", "*", "state"))
	for _, file := range files {
		if state, err := os.ReadFile(file); err == nil && !strings.Contains(string(state), "ACTIVE") {
			parts := strings.Split(file, "/")
			ports = append(ports, parts[len(parts)-4]+"/"+parts[len(parts)-2])
		}
	}
	return ports
}

// eventError describes an event that was not the one awaited.
func eventError(e ibv.Event) error {
	switch {
	case e.Type == ibv.Disconnected:
		return errPeerClosed
	case e.Type == ibv.DeviceRemoval:
		return errDeviceRemoved
	case e.Type == ibv.AddrChange:
		return errAddrChanged
	case e.Status < 0:
		return fmt.Errorf("%v: %w", e.Type, syscall.Errno(-e.Status))
	}
	return fmt.Errorf("%v, status %d", e.Type, e.Status)
}

// noSuchService is InfiniBand's reason for a rejection when nothing listens.
const noSuchService = 8

// refusal explains the event that ended a handshake.
func refusal(d *ibv.Device, e ibv.Event) error {
	err := eventError(e)
	switch {
	case e.Type != ibv.Rejected:
		return unanswered(err)
	case e.Status == noSuchService, errors.Is(err, noListener(d)):
		return unanswered(syscall.ECONNREFUSED)
	}
	return fmt.Errorf("%w (%w); check that the portal has iSER enabled, and see the target's log", verbs.ErrRejected, err)
}

func unanswered(err error) error {
	return fmt.Errorf("%w: %w; check that the target listens there for iSER, on the same kind of RDMA", verbs.ErrUnreachable, err)
}
