package rundir

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// upkeepInterval is how often an attachment looks for its files.
const upkeepInterval = time.Second

var errDisplaced = errors.New("the attachment's files were deleted, and another process has taken their place")

// Keeper has the attachment's files for the process that holds its lock. It puts them back
// if they are deleted, and touches none while the lock file is not its own.
type Keeper struct {
	files Files

	mu       sync.Mutex
	lock     Lock
	contents map[string][]byte // by path
	others   []func() error    // each puts back a socket or a log, if that is gone
}

// NewKeeper takes the lock over.
func NewKeeper(files Files, l Lock) *Keeper {
	return &Keeper{files: files, lock: l, contents: map[string][]byte{}}
}

// own makes sure that the lock file is ours. The caller holds k.mu.
func (k *Keeper) own() error {
	if safefile.StillNamed(k.lock.file) {
		return nil
	}
	if _, err := k.files.Dir().Create(); err != nil {
		return err
	}
	l, err := k.files.lockFile()
	if errors.Is(err, ErrLocked) {
		return errDisplaced
	} else if err != nil {
		return err
	}
	_ = k.lock.file.Close()
	k.lock = l
	return nil
}

// Save replaces the record.
func (k *Keeper) Save(r record.Record) error { return k.write(k.files.recordPath(), r.Encode()) }

// write replaces a file in one step. If that fails, the upkeep tries again.
func (k *Keeper) write(path string, content []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.contents[path] = content
	if err := k.own(); err != nil {
		return err
	}
	return replaceFile(path, content)
}

// Add has the upkeep call putBack.
func (k *Keeper) Add(putBack func() error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.others = append(k.others, putBack)
}

// putBack brings every file up to date.
func (k *Keeper) putBack() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.own(); err != nil {
		return err
	}
	var errs []error
	for _, putBack := range k.others {
		errs = append(errs, putBack())
	}
	for path, content := range k.contents {
		errs = append(errs, replaceFile(path, content))
	}
	return errors.Join(errs...)
}

// Upkeep calls putBack from time to time, and when someone is at the beacon, until stop
// is called. report gets each error that differs from the last.
func (k *Keeper) Upkeep(report func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(upkeepInterval)
		defer ticker.Stop()
		for last := ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			err := k.putBack()
			if err != nil && err.Error() != last {
				report(err)
			}
			last = fmt.Sprint(err)
		}
	})
	// The name may belong to a container that shares our network. Then the ticker has to do.
	if beacon, err := net.ListenUnix("unix", k.files.beacon()); err == nil {
		context.AfterFunc(ctx, func() { _ = beacon.Close() })
		running.Go(func() {
			unixsock.AcceptAll(beacon, func(conn net.Conn) {
				if _, ours := unixsock.Peer(conn.(*net.UnixConn)); ours {
					_ = k.putBack() // the ticker reports it
				}
				_ = conn.Close()
			})
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Displaced reports whether another process has the attachment now.
func (k *Keeper) Displaced() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Is(k.own(), errDisplaced)
}

// Clear removes the files, if they are ours. Nothing may write or put them back after it.
func (k *Keeper) Clear() error {
	if !safefile.StillNamed(k.lock.file) {
		return nil
	}
	return k.files.clear()
}

// Release gives the lock up.
func (k *Keeper) Release() error { return k.lock.Release() }

// replaceFile gives the file that content in one step, unless it has it. That need not
// survive a reboot, since the attachment does not.
func replaceFile(path string, content []byte) error {
	if now, err := os.ReadFile(path); err == nil && string(now) == string(content) {
		return nil
	}
	return safefile.Replace(path, content)
}
