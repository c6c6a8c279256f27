package unixsock

import (
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Peer returns the process at the other end, or 0, and whether it is this user's.
func Peer(conn *net.UnixConn) (pid int, ours bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = raw.Control(func(fd uintptr) {
		if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid, ours = int(cred.Pid), int(cred.Uid) == os.Geteuid()
		}
	})
	return pid, ours
}
