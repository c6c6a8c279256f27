package option

import (
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
)

// The kinds of front end, as a runtime record names them. But for NBD, each is the name of its flag too.
const (
	NBD       = "nbd"
	NBDSocket = "nbd-socket"
	Ublk      = "ublk"
	VhostSCSI = "vhost-scsi"
	VhostBlk  = "vhost-blk"
)

// frontendFlags exclude each other.
var frontendFlags = []string{"device", NBDSocket, Ublk, VhostSCSI, VhostBlk}

// Frontend returns the kind of front end that l asks for, and the path if l gives one.
func (l *Login) Frontend() (kind, path string) {
	switch {
	case l.Socket != "":
		return NBDSocket, l.Socket
	case l.VhostSCSI != "":
		return VhostSCSI, l.VhostSCSI
	case l.VhostBlk != "":
		return VhostBlk, l.VhostBlk
	case l.Ublk:
		return Ublk, ""
	}
	return NBD, l.Device
}

// SocketPath returns the field that holds the path of l's socket, or nil if l asks for a device.
func (l *Login) SocketPath() *string {
	switch {
	case l.Socket != "":
		return &l.Socket
	case l.VhostSCSI != "":
		return &l.VhostSCSI
	case l.VhostBlk != "":
		return &l.VhostBlk
	}
	return nil
}

func (l *Login) checkFrontend() error {
	given := Where(func(o *Option) bool {
		return slices.Contains(frontendFlags, o.Flag) && !o.In(l).IsZero()
	})
	if len(given) > 1 {
		return exit.Errorf(exit.BadArgument, "give %s or %s, not both", given[0].Name(), given[1].Name())
	}
	if flag, path := l.Frontend(); l.SocketPath() != nil && strings.HasPrefix(path, "--") {
		return exit.Errorf(exit.BadArgument, "--%s needs a PATH, and %.64q looks like a flag; if it is the path, put ./ before it", flag, path)
	}
	if l.SocketPath() == nil && l.SocketOwner+l.SocketMode != "" {
		return exit.Errorf(exit.BadArgument, "--socket-owner and --socket-mode need --nbd-socket, --vhost-blk or --vhost-scsi; a udev rule sets those of a device")
	}
	return nil
}

func sameDevice(l *Login, a Attached) bool { return l.Device == "" || l.Device == a.Path }

func sameSocket(kind string) func(*Login, Attached) bool {
	return func(l *Login, a Attached) bool {
		asked, path := l.Frontend()
		return (a.Frontend == kind) == (asked == kind) && (asked != kind || safefile.SamePath(path, a.Path))
	}
}
