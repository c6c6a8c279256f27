package vhost

import (
	"errors"
	"net"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/iserctl/iserctl/internal/host/unixsock"
)

var errNotShared = errors.New("the guest's memory is not shared; start QEMU with " +
	"-object memory-backend-memfd,id=mem,size=SIZE,share=on -machine memory-backend=mem, where SIZE is that of -m")

// isPrivateTo reports whether the front end is seen to have a private copy of a region.
// QEMU sends the file of such memory too, but neither end would see what the other writes.
func (m *memory) isPrivateTo(socket *net.UnixConn) bool {
	return slices.ContainsFunc(mappingsOfPeer(socket), func(theirs *procfs.ProcMap) bool {
		return theirs.Perms.Private && slices.ContainsFunc(m.regions, func(r region) bool {
			return theirs.Inode == r.inode && uint64(theirs.StartAddr) <= r.frontEnd && r.frontEnd < uint64(theirs.EndAddr)
		})
	})
}

// mappingsOfPeer returns nil if they are hidden, as those of another user are.
func mappingsOfPeer(socket *net.UnixConn) []*procfs.ProcMap {
	pid, _ := unixsock.Peer(socket)
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	maps, _ := proc.ProcMaps()
	return maps
}
