package targetcmd

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// Each target answers one request on each connection to its control socket. The socket is
// abstract, so it needs no writable folder, and a target that is killed leaves nothing behind.
// Anyone can make or reach such a socket, so both ends check who the other is.

const (
	verbStatus, verbReload = "status", "reload"

	controlPatience = 5 * time.Second
	maxRequestLen   = 1 << 10
)

type request struct {
	Verb string `json:"verb"`
}

type reply struct {
	Status Status    `json:"status,omitzero"`
	Notes  []string  `json:"notes,omitzero"`
	Error  string    `json:"error,omitzero"`
	Code   exit.Code `json:"code,omitzero"`
}

// socketPrefix keeps users apart, and also those who have chosen a runtime folder.
func socketPrefix() string {
	folder := sha256.Sum256([]byte(os.Getenv(rundir.Env)))
	return fmt.Sprintf("@iserctl-target/%d/%x/", os.Geteuid(), folder[:8])
}

func listenForControl() (net.Listener, error) { return net.Listen("unix", socketPrefix()+rand.Text()) }

// answerAll serves l until ctx ends.
func (s *server) answerAll(ctx context.Context, l net.Listener) {
	var answering sync.WaitGroup
	defer answering.Wait()
	context.AfterFunc(ctx, func() { l.Close() })
	unixsock.AcceptAll(l, func(conn net.Conn) {
		if _, ours := unixsock.Peer(conn.(*net.UnixConn)); !ours {
			conn.Close()
			return
		}
		answering.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			_ = conn.SetReadDeadline(time.Now().Add(controlPatience))
			var r request
			if json.NewDecoder(io.LimitReader(conn, maxRequestLen)).Decode(&r) == nil {
				_ = json.NewEncoder(conn).Encode(s.answer(ctx, r)) // whoever asked may be gone
			}
		})
	})
}

func (s *server) answer(ctx context.Context, r request) reply {
	result := report{err: exit.Errorf(exit.BadArgument, "this target does not know the request %q; restart it", r.Verb)}
	switch outcome := make(chan report, 1); r.Verb {
	case verbStatus:
		return reply{Status: s.status()}
	case verbReload:
		select {
		case s.reloads <- outcome:
			result = <-outcome
		case <-ctx.Done():
			result.err = errStopping
		}
	}
	if result.err != nil {
		return reply{Notes: result.notes, Error: result.err.Error(), Code: exit.CodeOf(result.err)}
	}
	return reply{Notes: result.notes}
}

// errNoTarget is for a socket whose target has just ended, or that is not this user's.
var errNoTarget = errors.New("no target is there")

func ask(ctx context.Context, socket, verb string) (reply, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return reply{}, errNoTarget
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	pid, ours := unixsock.Peer(conn.(*net.UnixConn))
	if !ours {
		return reply{}, errNoTarget
	}
	var r reply
	if err = json.NewEncoder(conn).Encode(request{verb}); err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	switch {
	case err != nil:
		return reply{}, exit.Errorf(exit.NoDaemon, "the target with PID %d does not answer; it may be stopped, or shutting down", pid)
	case r.Error != "":
		return r, exit.With(r.Code, errors.New(r.Error))
	}
	r.Status.socket = socket
	return r, nil
}

// List returns this user's running targets. Beside an error, it has those that answered.
func List(ctx context.Context) ([]Status, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, err
	}
	// Each connection repeats the name of its listener.
	sockets := regexp.MustCompile(socketPrefix()+`\w+`).FindAllString(string(table), -1)
	slices.Sort(sockets)
	list := []Status{}
	for _, socket := range slices.Compact(sockets) {
		ctx, cancel := context.WithTimeout(ctx, controlPatience)
		switch r, failed := ask(ctx, socket, verbStatus); {
		case failed == nil:
			list = append(list, r.Status)
		case !errors.Is(failed, errNoTarget):
			err = errors.Join(err, failed)
		}
		cancel()
	}
	slices.SortFunc(list, func(a, b Status) int { return a.PID - b.PID })
	return list, err
}

// Reload has the running target of a configuration file reload it, and returns the outcome.
// It calls note for each LUN that is removed.
func Reload(ctx context.Context, config string, note func(string)) (err error) {
	list, silent := List(ctx)
	list = slices.DeleteFunc(list, func(s Status) bool { return s.Config == "" || !safefile.SamePath(s.Config, config) })
	switch {
	case len(list) == 0 && silent != nil:
		return silent
	case len(list) == 0:
		return exit.Errorf(exit.NothingHere, "this user runs no target with --config %s", config)
	}
	for _, s := range list {
		r, failed := ask(ctx, s.socket, verbReload)
		for _, text := range r.Notes {
			note(text)
		}
		err = errors.Join(err, failed)
	}
	return err
}
