package daemon

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// loginPause is the time between two logins for which clients wait.
const loginPause = 400 * time.Millisecond

// delivery is a Parcel that has reached this program.
type delivery struct {
	frontend.Parcel
	sender int // its process id
}

// accept drops the clients unless predecessor sent them. Only then do they get the same volume and options.
func (d *delivery) accept(predecessor *record.Record) *frontend.Parcel {
	if predecessor == nil || predecessor.PID != d.sender {
		d.Close()
	}
	return &d.Parcel
}

// packClients fills a.outgoing, if the next program can take that.
func (a *attachment) packClients(ctx context.Context) {
	sender, can := a.export.(frontend.Sender)
	restart, _ := errors.AsType[restartError](context.Cause(a.ending.asked))
	if can && restart.keepsClients && a.exitKind() == handedOver {
		// systemd would hold a listener open, and so keep an older release from making its own.
		a.outgoing = sender.HandOver(ctx, restart.program != "")
		a.log.WithField("clients", len(a.outgoing.Clients)).Info("handing the socket's clients over")
	}
}

// logInForClients is logIn. If clients wait for it, it goes on trying as it would after a lost connection.
func (a *attachment) logInForClients(was *lun.Info) (*lun.Disk, error) {
	for began, warned := time.Now(), false; ; warned = true {
		disk, err := a.logIn(was)
		code := exit.CodeOf(err)
		mayPass := code == exit.Transport || code == exit.Timeout || code == exit.Login
		if !mayPass || len(a.incoming.Clients) == 0 || time.Since(began) >= a.opts.RecoveryTimeout {
			return disk, err
		}
		if !warned {
			a.log.WithError(err).Warn("the socket's clients wait for a login")
		}
		select {
		case <-a.ending.asked.Done():
			return nil, err
		case <-time.After(loginPause):
		}
		a.update(func() { was.WritesLost = a.predecessor.WritesLost }) // a login that failed may have heard of a loss
	}
}

// parcelList is a Parcel in a handover. Its descriptors stay open across the exec, and 0 is none.
type parcelList struct {
	Listener int
	Clients  []listedClient
}

type listedClient struct {
	Socket int
	State  []byte
}

func listOf(p frontend.Parcel) (list parcelList, err error) {
	inherit := func(f *os.File) (fd int) {
		raw, rawErr := f.SyscallConn()
		if err = errors.Join(err, rawErr); err == nil {
			_ = raw.Control(func(open uintptr) { // it is open
				fd = int(open)
				_, err = unix.FcntlInt(open, unix.F_SETFD, 0)
			})
		}
		return fd
	}
	if p.Listener != nil {
		list.Listener = inherit(p.Listener)
	}
	for _, c := range p.Clients {
		list.Clients = append(list.Clients, listedClient{inherit(c.Socket), c.State})
	}
	return list, err
}

func (list parcelList) open() (p frontend.Parcel) {
	open := func(fd int) *os.File {
		unix.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "socket")
	}
	if list.Listener != 0 {
		p.Listener = open(list.Listener)
	}
	for _, c := range list.Clients {
		p.Clients = append(p.Clients, frontend.Client{Socket: open(c.Socket), State: c.State})
	}
	return p
}
