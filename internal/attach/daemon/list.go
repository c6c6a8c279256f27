package daemon

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
)

const (
	// listTimeout is how long a listing waits for all processes together.
	listTimeout = 700 * time.Millisecond
	// askTimeout is how long a command waits for the one process that it is about.
	askTimeout = 5 * time.Second
)

// Entry is an attachment as another process found it.
type Entry struct {
	record
	slot slot
}

// Is reports whether e is the attachment of the LUN at u.
func (e Entry) Is(u connect.URL) bool { return e.slot == Dir(e.slot.dir()).slot(u) }

// List returns the attachments in d, sorted by device. One whose process does not
// answer is described from its record.
func (d Dir) List(ctx context.Context) ([]Entry, error) {
	slots, err := d.slots()
	entries := make([]Entry, len(slots))
	var asking sync.WaitGroup
	for i, s := range slots {
		asking.Go(func() { entries[i], _ = s.inspect(ctx, listTimeout) })
	}
	asking.Wait()
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.State == "" })
	slices.SortFunc(entries, func(a, b Entry) int {
		// By length first, so that nbd2 comes before nbd10.
		return cmp.Or(cmp.Compare(len(a.Device), len(b.Device)), cmp.Compare(a.Device, b.Device), cmp.Compare(a.URL, b.URL))
	})
	return entries, err
}

// Recorded describes the attachments from their records alone. Unlike List it
// waits for no process, and is safe in one that serves a disk.
func (d Dir) Recorded() (all []Status) {
	slots, _ := d.slots()
	for _, s := range slots {
		if r, err := s.load(); err == nil {
			all = append(all, r.Status)
		}
	}
	return all
}

// Find returns the attachment that has name as its device, socket, URL or saved name.
func (d Dir) Find(ctx context.Context, name string) (Entry, error) {
	var matches func(Entry) bool
	if connect.IsURL(name) {
		u, err := option.ParseURL(name)
		if err != nil {
			return Entry{}, err
		}
		name = u.String()
		matches = func(e Entry) bool { return e.Is(u) }
	} else {
		path, err := filepath.Abs(name)
		if err != nil {
			return Entry{}, err
		}
		matches = func(e Entry) bool {
			return e.Device != "" && safefile.SamePath(e.Device, path) || e.SavedAs != "" && e.SavedAs == name
		}
	}
	entries, err := d.List(ctx)
	if err != nil {
		return Entry{}, err
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return !matches(e) })
	if len(entries) == 0 {
		return Entry{}, exit.Errorf(exit.NoSession, "%s is not attached; \"iserctl list\" shows what is (in %s)", name, d)
	}
	// The path of a dead attachment may have gone to a live one since.
	return entries[max(slices.IndexFunc(entries, func(e Entry) bool { return e.State != Dead }), 0)], nil
}

// Stats asks the attachment's process for its counters.
func (e Entry) Stats(ctx context.Context) (Stats, error) {
	now, stats := e.slot.inspect(ctx, askTimeout)
	if !now.answered() {
		return Stats{}, e.unreachable(now.State)
	}
	return stats, nil
}

// inspect asks the slot's process, or else works out why it does not answer.
// The State is empty if there is no attachment.
func (s slot) inspect(ctx context.Context, limit time.Duration) (Entry, Stats) {
	pid, held := s.holder()
	if held && !isStopped(pid) {
		if r, err := s.call(ctx, limit, request{Op: opStatus}); err == nil && r.Record.State != "" {
			return Entry{r.Record, s}, r.Stats
		}
		pid, held = s.holder()
	}
	r, err := s.load()
	r.Log = s.logPath()
	switch {
	case held && isStopped(pid):
		r.State, r.PID = Stopped, pid
	case errors.Is(err, fs.ErrNotExist) && (held || !s.hasLockFile()):
		r.State = "" // a login is just beginning, or a logout just ending
	case held:
		r.State, r.PID = Unresponsive, pid
	default:
		r.State = Dead
		if err != nil { // the kernel still knows which device it was
			r.Frontend, r.Device, _ = frontend.Search(s.id())
		}
	}
	return Entry{r, s}, Stats{}
}

func (e Entry) answered() bool {
	return !slices.Contains([]State{"", Stopped, Unresponsive, Dead}, e.State)
}

// unreachable says what to do about a process that was found in state.
func (e Entry) unreachable(state State) error {
	switch state {
	case Dead:
		return exit.Errorf(exit.NoDaemon, "the process of %s is dead (its log is %s); log in again, or log out", e.Name(), e.Log)
	case Stopped:
		return exit.Errorf(exit.NoDaemon, "the process of %s is stopped; resume it with \"kill -CONT %d\", or use \"iserctl logout --force\"", e.Name(), e.PID)
	case "":
		return exit.Errorf(exit.NoSession, "%s is no longer attached", e.Name())
	}
	return exit.Errorf(exit.NoDaemon, "process %d of %s does not answer; try again, or use \"iserctl logout --force\"", e.PID, e.Name())
}
