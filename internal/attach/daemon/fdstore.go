package daemon

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/frontend"
)

// "systemctl restart" ends the process. Meanwhile its clients wait in the unit's file
// descriptor store: each socket under its own name, and one file with their states.
// systemd closes what it has no room for, and a socket whose client has left.

const (
	notifyEnv  = "NOTIFY_SOCKET"
	storedName = "clients"
)

func socketName(i int) string { return fmt.Sprint("client-", i) }

// stored is that file, as gob. Fields may be added, but never renamed or given another type.
type stored struct {
	PID    int
	States [][]byte
}

func hasStore() bool { return os.Getenv(notifyEnv) != "" }

// store leaves the clients with systemd.
func store(p frontend.Parcel) error {
	if len(p.Clients) == 0 {
		return nil
	}
	list := stored{PID: os.Getpid()}
	for i, c := range p.Clients {
		list.States = append(list.States, c.State)
		if err := notify("FDSTORE=1\nFDNAME="+socketName(i), int(c.Socket.Fd())); err != nil {
			return err
		}
	}
	f, err := memoryFile(storedName, list)
	if err != nil {
		return err
	}
	defer f.Close()
	return notify("FDSTORE=1\nFDNAME="+storedName, int(f.Fd()))
}

// fromStore takes everything out of the store, once for all of a process's tries.
var fromStore = sync.OnceValue(func() *delivery {
	files := map[string]*os.File{}
	for _, f := range activation.Files(true) {
		files[f.Name()] = f
		_ = notify("FDSTOREREMOVE=1\nFDNAME=" + f.Name()) // there may be no store
	}
	var list stored
	if f := files[storedName]; f != nil {
		_, err := f.Seek(0, io.SeekStart)
		// A state is good for one use, even if this process dies before systemd has dropped it.
		if errors.Join(err, gob.NewDecoder(f).Decode(&list), f.Truncate(0)) != nil {
			list = stored{}
		}
	}
	d := &delivery{sender: list.PID}
	for i, state := range list.States {
		if f := files[socketName(i)]; f != nil {
			d.Clients = append(d.Clients, frontend.Client{Socket: f, State: state})
			delete(files, f.Name())
		}
	}
	for _, f := range files {
		_ = f.Close()
	}
	return d
})

// notify is sd_notify with descriptors, which go-systemd lacks.
func notify(message string, fds ...int) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	return unix.Sendmsg(socket, []byte(message), rights, &unix.SockaddrUnix{Name: os.Getenv(notifyEnv)}, 0)
}
