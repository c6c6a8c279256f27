// Package attach is what commands call to start, find, ask and end attachments.
// Package daemon is the process at the other end.
package attach

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
)

// ListTimeout is how long a listing waits for the next answer of any process.
const ListTimeout = 700 * time.Millisecond

// Entry is an attachment as another process found it.
type Entry struct {
	record.Record
	files rundir.Files
}

// Is reports whether e is the attachment of the LUN at u.
func (e Entry) Is(u connect.URL) bool { return e.files == e.files.Dir().Of(u) }

// ByLUN returns a search among entries, which are of one folder, for the attachment of the LUN at u.
func ByLUN(entries []Entry) func(u connect.URL) (Entry, bool) {
	var dir rundir.Dir
	byFiles := make(map[rundir.Files]Entry, len(entries))
	for _, e := range entries {
		dir, byFiles[e.files] = e.files.Dir(), e
	}
	return func(u connect.URL) (Entry, bool) {
		e, ok := byFiles[dir.Of(u)]
		return e, ok
	}
}

// List returns the attachments in d, sorted by device. One whose process does not
// answer is described from its record.
func List(ctx context.Context, d rundir.Dir) ([]Entry, error) {
	all, err := d.All()
	return inspectAll(ctx, all), err
}

func inspectAll(ctx context.Context, all []rundir.Files) []Entry {
	entries := make([]Entry, len(all))
	// Hundreds of processes cannot all answer at once, and that makes none of them unresponsive.
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	silence := time.AfterFunc(ListTimeout, giveUp)
	defer silence.Stop()
	var asking sync.WaitGroup
	for i, files := range all {
		asking.Go(func() {
			entries[i], _ = Inspect(ctx, files, control.CommandTimeout)
			silence.Reset(ListTimeout)
		})
	}
	asking.Wait()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.State == "" })
	slices.SortFunc(entries, func(a, b Entry) int {
		// By length first, so that nbd2 comes before nbd10.
		return cmp.Or(cmp.Compare(len(a.Device), len(b.Device)), cmp.Compare(a.Device, b.Device), cmp.Compare(a.URL, b.URL))
	})
	return entries
}

// Stats asks the attachment's process for its counters.
func (e Entry) Stats(ctx context.Context) (counter.Stats, error) {
	now, stats := Inspect(ctx, e.files, control.AskTimeout)
	if !now.answered() {
		return counter.Stats{}, e.Unreachable(now.State)
	}
	return stats, nil
}

// Inspect asks the attachment's process, or else works out why it does not answer.
// The State is empty if there is no attachment.
func Inspect(ctx context.Context, files rundir.Files, limit time.Duration) (Entry, counter.Stats) {
	pid, held := files.Holder()
	if held && !isStopped(pid) {
		if r, err := control.Call(ctx, files, limit, control.Request{Op: control.OpStatus}); err == nil && r.Record.State != "" {
			return Entry{r.Record, files}, r.Stats
		}
		pid, held = files.Holder()
	}
	r, err := files.Load()
	r.Log = files.LogPath()
	switch {
	case held && isStopped(pid):
		r.State, r.PID = record.Stopped, pid
	case errors.Is(err, fs.ErrNotExist) && (held || !files.HasLockFile()):
		r.State = "" // a login is just beginning, or a logout just ending
	case held:
		r.State, r.PID = record.Unresponsive, pid
	default:
		r.State = record.Dead
		if err != nil { // the kernel still knows which device it was
			r.Frontend, r.Device, _ = frontend.Search(files.ID())
		}
	}
	return Entry{r, files}, counter.Stats{}
}

func (e Entry) answered() bool {
	return !slices.Contains([]record.State{"", record.Stopped, record.Unresponsive, record.Dead}, e.State)
}

// Unreachable says what to do about a process that was found in state.
func (e Entry) Unreachable(state record.State) error {
	switch state {
	case record.Dead:
		return exit.Errorf(exit.NoDaemon, "the process of %s is dead (its log is %s); log in again, or log out", e.Name(), e.Log)
	case record.Stopped:
		return exit.Errorf(exit.NoDaemon, "the process of %s is stopped; resume it with \"kill -CONT %d\", or use \"iserctl logout --force\"", e.Name(), e.PID)
	case "":
		return exit.Errorf(exit.NoSession, "%s is no longer attached", e.Name())
	}
	return exit.Errorf(exit.NoDaemon, "process %d of %s does not answer; try again, or use \"iserctl logout --force\"", e.PID, e.Name())
}

// Orphan returns the options of the saved attachment with that name, if its disk waits for a takeover.
func Orphan(ctx context.Context, d rundir.Dir, name string) (opts option.Login, ok bool) {
	for _, files := range d.MayServe(name) {
		if r, err := files.Load(); err != nil || r.SavedAs != name {
			continue
		}
		if e, _ := Inspect(ctx, files, ListTimeout); e.State == record.Dead {
			opts, err := files.KeptOptions()
			return opts, err == nil
		}
	}
	return opts, false
}
