package unixsock

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func accessOf(path string) (Access, error) {
	var file syscall.Stat_t
	err := syscall.Lstat(path, &file)
	return Access{int(file.Uid), int(file.Gid), os.FileMode(file.Mode).Perm()}, err
}

// shared is another user's if this one may give files away.
func shared() Access {
	if os.Getuid() == 0 {
		return Access{12345, 23456, 0o660}
	}
	return Access{os.Getuid(), os.Getgid(), 0o660}
}

func TestSocketIsNeverMoreOpenThanAsked(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "s"), shared()
	defer syscall.Umask(syscall.Umask(0))
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for range 20000 {
			if got, err := accessOf(path); err == nil && got.Mode != 0o600 && (got.Mode != want.Mode || got.GID != want.GID) {
				t.Errorf("for a moment the socket had %+v", got)
			}
		}
	}()
	for done := false; !done; {
		l, err := ListenRenewable(path, want)
		must(t, err)
		if got, _ := accessOf(path); got != want {
			t.Errorf("the socket has %+v", got)
		}
		must(t, l.Close())
		select {
		case <-watched:
			done = true
		default:
		}
	}
}

func TestGrantFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	listen(t, dir+"/other")
	must(t, os.Symlink("other", dir+"/symbolic"))
	must(t, os.Link(dir+"/other", dir+"/hard"))
	for _, name := range []string{"symbolic", "hard"} {
		if err := shared().grant(dir + "/" + name); !errors.Is(err, errReplaced) {
			t.Errorf("a %s link: %v", name, err)
		}
	}
}

func TestAdoptedSocketKeepsItsBacklogAndItsAccess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	defer syscall.Umask(syscall.Umask(0o077))
	first, err := ListenRenewable(path, shared())
	must(t, err)
	socket, err := first.HandOver()
	must(t, err)
	_ = first.Close()
	reach(t, path)
	second, err := Adopt(socket, path)
	must(t, err)
	conn, err := second.Accept()
	must(t, err)
	must(t, conn.Close())

	must(t, os.Remove(path))
	if _, err := second.HandOver(); !errors.Is(err, errReplaced) {
		t.Errorf("the hand-over of a socket without a file: %v", err)
	}
	must(t, second.Renew())
	if got, _ := accessOf(path); got != shared() {
		t.Errorf("the new file has %+v", got)
	}
	must(t, second.Close())
}
