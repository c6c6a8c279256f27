package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// wipe deletes the runtime folder in one step, so that it cannot race with the upkeep.
func wipe(t *testing.T, r *harness.Rig) {
	gone := r.Path("gone")
	must(t, os.Rename(r.RuntimeDir(), gone))
	must(t, os.RemoveAll(gone))
}

func TestAttachmentPutsItsDeletedFilesBack(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busySize)
	must(t, os.Mkdir(r.RuntimeDir(), 0o700))
	socket := filepath.Join(r.RuntimeDir(), "disk.sock")
	r.Must("login", target.URL, "--nbd-socket", socket)
	defer r.Must("logout", socket)
	before, a := r.Must("list", "--json").Stdout, r.List()[0]
	files := func() string {
		names, _ := filepath.Glob(filepath.Join(r.RuntimeDir(), "*"))
		return strings.Join(names, " ")
	}
	had := files()

	wipe(t, r)
	harness.Await(t, "the files to be back", func() bool { return files() == had })
	for _, name := range strings.Fields(had) {
		must(t, os.Remove(name))
	}
	harness.Await(t, "the files to be back again", func() bool { return files() == had })

	if now := r.List(); len(now) != 1 || now[0].PID != a.PID {
		t.Errorf("the list was %s and is %s", before, r.Must("list", "--json").Stdout)
	}
	if log, err := os.ReadFile(a.LogFile); !strings.Contains(string(log), "msg=attached") {
		t.Errorf("the log has lost its start: %q, %v", log, err)
	}
	client, err := nbdclient.Dial(socket)
	must(t, err)
	must(t, client.Close())
}

func TestLoginFindsAnAttachmentWhoseFolderWasJustDeleted(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busySize)
	a := r.LoginSocket(target.URL)
	for range 3 {
		wipe(t, r)
		var again struct{ PID int }
		if r.JSON(&again, "login", target.URL, "--nbd-socket", a.Device); again.PID != a.PID || a.Reconnects() != 0 {
			t.Fatalf("process %d serves the LUN beside %d", again.PID, a.PID)
		}
	}
}

func TestAttachmentLeavesAnothersFilesAlone(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	a := r.LoginSocket(r.StartTarget(harness.DefaultFormat, busySize).URL)
	stem := strings.TrimSuffix(a.LogFile, ".log")

	// This process plays the other one, which a login in another network namespace would be.
	a.Signal(syscall.SIGSTOP)
	harness.Await(t, "the process to stop", func() bool { return a.Status().State == "stopped" })
	wipe(t, r)
	must(t, os.Mkdir(r.RuntimeDir(), 0o700))
	theirs := []string{stem + ".lock", stem + ".json", stem + ".log", stem + ".sock"}
	for _, path := range theirs {
		must(t, os.WriteFile(path, []byte("theirs"), 0o600))
	}
	lock, err := os.OpenFile(theirs[0], os.O_RDWR, 0)
	must(t, err)
	defer lock.Close()
	must(t, syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}))
	a.Signal(syscall.SIGCONT)
	a.End(syscall.SIGTERM)

	for _, path := range append(theirs, sessionFiles(r)...) {
		if content, err := os.ReadFile(path); string(content) != "theirs" && filepath.Dir(path) == r.RuntimeDir() {
			t.Errorf("%s holds %q, %v", path, content, err)
		}
		must(t, os.Remove(path))
	}
}
