package rundir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// A lock whose file was deleted keeps nobody out. So its holder also listens on an
// abstract socket, which has no file. Whoever finds no lock file connects there first,
// and the holder hangs up once it has put its files back. Nothing is read or written,
// so a stranger at either end can do no harm.

const beaconTimeout = 5 * time.Second

func (files Files) beacon() *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@iserctl-%x", sha256.Sum256([]byte(files)))}
}

// awaitLockFile returns once a process that has lost the attachment's lock file, if any, has it again.
func (files Files) awaitLockFile() error {
	if files.HasLockFile() {
		return nil
	}
	conn, err := net.DialUnix("unix", nil, files.beacon())
	if err != nil {
		return nil // there is none
	}
	defer conn.Close()
	pid, ours := unixsock.Peer(conn)
	if !ours {
		return nil
	}
	_ = conn.SetDeadline(time.Now().Add(beaconTimeout))
	if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		return exit.Errorf(exit.NoDaemon, "process %d has this LUN attached, but its files in %s are gone and it does not answer; "+
			"resume it with \"kill -CONT %[1]d\", or end it", pid, files.Dir())
	}
	return nil
}

// IsTaken reports whether another process has the attachment, or may have it.
func (files Files) IsTaken() bool {
	err := files.awaitLockFile()
	_, held := files.Holder()
	return held || err != nil
}
