package option

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os/user"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

const privateMode = "0600"

func parseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(cmp.Or(text, privateMode), 8, 9)
	switch {
	case err != nil:
		return 0, errors.New("want an octal mode up to 0777, such as 0660")
	case mode&0o200 == 0: // nor could the next login tell whether the socket is stale
		return 0, errors.New("the owner could not connect, which takes write permission; try 0600 or 0660")
	}
	return fs.FileMode(mode), nil
}

func checkSocketMode(l *Login, name string) error {
	_, err := parseMode(l.SocketMode)
	return of(name, err)
}

// checkSocketOwner looks no name up: a saved attachment is read before the user database may be there.
func checkSocketOwner(l *Login, name string) error {
	if owner := l.SocketOwner; strings.HasSuffix(owner, ":") || strings.Count(owner, ":") > 1 || printable.Line(owner) != owner {
		return fmt.Errorf("%s: want USER, USER:GROUP or :GROUP, as names or numbers", name)
	}
	return nil
}

// resolveAccess spells the mode in one way, so that logins can be compared.
func (l *Login) resolveAccess() (warnings []string) {
	if mode, err := parseMode(l.SocketMode); l.SocketMode != "" && err == nil {
		l.SocketMode = fmt.Sprintf("%04o", mode)
	} else if strings.HasPrefix(l.SocketOwner, ":") {
		return []string{"the socket's group cannot connect without --socket-mode 0660"}
	}
	return nil
}

// SocketAccess returns who may connect to l's socket.
func (l *Login) SocketAccess() (a unixsock.Access, err error) {
	owner, group, _ := strings.Cut(l.SocketOwner, ":")
	var errs [3]error
	a.UID, errs[0] = idOf("user", owner, user.Lookup, func(u *user.User) string { return u.Uid })
	a.GID, errs[1] = idOf("group", group, user.LookupGroup, func(g *user.Group) string { return g.Gid })
	a.Mode, errs[2] = parseMode(l.SocketMode)
	return a, exit.With(exit.BadArgument, cmp.Or(errs[:]...))
}

// idOf takes a name before a number, as chown does. For no name it returns -1.
func idOf[T any](kind, name string, lookup func(string) (T, error), number func(T) string) (int, error) {
	if name == "" {
		return -1, nil
	}
	text := name
	if found, err := lookup(name); err == nil {
		text = number(found)
	}
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil || id == math.MaxUint32 { // which is -1
		return -1, fmt.Errorf("--socket-owner: this machine has no %s %.64q; give the name or the number of one", kind, name)
	}
	return int(id), nil
}
