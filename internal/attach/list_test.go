package attach

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
)

// holdLock takes the lock until the test ends. Unlike an attachment's own kind, it shows in the process that holds it.
func holdLock(t *testing.T, files rundir.Files) {
	t.Helper()
	lock, err := os.Create(files.LockPath())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { lock.Close() })
	if err := unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		t.Fatal(err)
	}
}

// A busy host's processes take turns, and together need longer than ListTimeout.
func TestListWaitsWhileAnswersKeepComing(t *testing.T) {
	const processes = 30
	dir, err := rundir.Dir(filepath.Join(t.TempDir(), "run")).Create()
	if err != nil {
		t.Fatal(err)
	}
	turns := time.NewTicker(ListTimeout / 20)
	t.Cleanup(turns.Stop)
	for i := range processes {
		files := rundir.Files(filepath.Join(string(dir), fmt.Sprintf("%016x", i)))
		holdLock(t, files)
		server, err := control.Serve(files, func(control.Request) (r control.Reply) {
			<-turns.C
			r.Record.State = record.Running
			return r
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = server.StopListening()
			server.Wait()
		})
	}
	if entries, err := List(t.Context(), dir); err != nil || len(entries) != processes {
		t.Errorf("%d of %d processes were heard: %v", len(entries), processes, err)
	}
}
