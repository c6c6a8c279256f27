package unixsock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, path string) *Listener {
	t.Helper()
	l, err := Listen(path)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func reach(t *testing.T, path string) {
	t.Helper()
	conn, err := Dial(t.Context(), path)
	must(t, err)
	must(t, conn.Close())
}

func TestSocketIsPrivateWhateverTheUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	defer syscall.Umask(syscall.Umask(0))
	listen(t, path)
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("mode = %v, want 0600", info.Mode())
	}
}

func TestDeepFolderWorksAndEndsEmpty(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	must(t, os.Mkdir(dir, 0o700))
	l := listen(t, dir+"/s")
	reach(t, dir+"/s")
	must(t, l.Close())
	must(t, os.Remove(dir))
}

func TestStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	must(t, listen(t, path).UnixListener.Close())
	listen(t, path)
	reach(t, path)
}

func TestListenLeavesWhatIsNotStale(t *testing.T) {
	dir := t.TempDir()
	listen(t, dir+"/live")
	must(t, os.WriteFile(dir+"/file", []byte("data"), 0o600))
	must(t, os.Symlink("nowhere", dir+"/link"))
	for name, want := range map[string]error{
		"live": ErrInUse, "file": ErrNotSocket, "link": ErrNotSocket, ".": ErrNotSocket,
		"no/folder": fs.ErrNotExist, strings.Repeat("n", 120): ErrLongName,
	} {
		if _, err := Listen(dir + "/" + name); !errors.Is(err, want) {
			t.Errorf("Listen(%s) = %v, want %v", name, err, want)
		}
	}
	reach(t, dir+"/live")
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("the folder holds %v, want its three files", left)
	}
}

func TestCloseSparesASuccessor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	first := listen(t, path)
	must(t, os.Remove(path))
	listen(t, path)
	must(t, first.Close())
	reach(t, path)
}
