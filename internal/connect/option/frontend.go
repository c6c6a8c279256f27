package option

import (
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
)

// The kinds of front end, as a runtime record names them.
const (
	NBD       = "nbd"
	NBDSocket = "nbd-socket"
	Ublk      = "ublk"
	VhostSCSI = "vhost-scsi"
)

// Frontend returns the kind of front end that l asks for, and the path if l gives one.
func (l *Login) Frontend() (kind, path string) {
	switch {
	case l.Socket != "":
		return NBDSocket, l.Socket
	case l.VhostSCSI != "":
		return VhostSCSI, l.VhostSCSI
	case l.Ublk:
		return Ublk, ""
	}
	return NBD, l.Device
}

func (l *Login) checkFrontend() error {
	if l.Device != "" && l.Socket != "" {
		return exit.Errorf(exit.BadArgument, "give --device or --nbd-socket, not both")
	}
	return nil
}

func sameDevice(l *Login, a Attached) bool { return l.Device == "" || l.Device == a.Path }

func sameSocket(l *Login, a Attached) bool {
	return (a.Frontend == NBDSocket) == (l.Socket != "") && (l.Socket == "" || safefile.SamePath(l.Socket, a.Path))
}
