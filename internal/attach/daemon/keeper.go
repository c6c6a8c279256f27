package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// upkeepInterval is how often an attachment looks for its files.
const upkeepInterval = time.Second

var errDisplaced = errors.New("the attachment's files were deleted, and another process has taken their place")

// keeper has the slot's files for the process that holds its lock. It puts them back
// if they are deleted, and touches none while the lock file is not its own.
type keeper struct {
	slot slot

	mu       sync.Mutex
	lock     lock
	contents map[string][]byte // by path
	others   []func() error    // each puts back a socket or a log, if that is gone
}

func newKeeper(s slot, l lock) *keeper {
	return &keeper{slot: s, lock: l, contents: map[string][]byte{}}
}

// own makes sure that the lock file is ours. The caller holds k.mu.
func (k *keeper) own() error {
	if safefile.StillNamed(k.lock.file) {
		return nil
	}
	if _, err := Dir(k.slot.dir()).create(); err != nil {
		return err
	}
	l, err := k.slot.lockFile()
	if errors.Is(err, errLocked) {
		return errDisplaced
	} else if err != nil {
		return err
	}
	_ = k.lock.file.Close()
	k.lock = l
	return nil
}

// write replaces a file in one step. If that fails, the upkeep tries again.
func (k *keeper) write(path string, content []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.contents[path] = content
	if err := k.own(); err != nil {
		return err
	}
	return replaceFile(path, content)
}

// add has the upkeep call putBack.
func (k *keeper) add(putBack func() error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.others = append(k.others, putBack)
}

// putBack brings every file up to date.
func (k *keeper) putBack() error {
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

// upkeep calls putBack from time to time, and when someone is at the beacon, until stop
// is called. report gets each error that differs from the last.
func (k *keeper) upkeep(report func(error)) (stop func()) {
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
	if beacon, err := net.ListenUnix("unix", k.slot.beacon()); err == nil {
		context.AfterFunc(ctx, func() { _ = beacon.Close() })
		running.Go(func() {
			acceptAll(beacon, func(conn net.Conn) {
				if _, ours := peer(conn.(*net.UnixConn)); ours {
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

// displaced reports whether another process has the slot now.
func (k *keeper) displaced() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Is(k.own(), errDisplaced)
}

// clear removes the files, if they are ours. Nothing may write or put them back after it.
func (k *keeper) clear() error {
	if !safefile.StillNamed(k.lock.file) {
		return nil
	}
	return k.slot.clear()
}

// replaceFile gives the file that content in one step, unless it has it. That need not
// survive a reboot, since the attachment does not.
func replaceFile(path string, content []byte) error {
	if now, err := os.ReadFile(path); err == nil && string(now) == string(content) {
		return nil
	}
	draft := path + draftSuffix
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		_ = os.Remove(draft) // it may not exist
		return err
	}
	return os.Rename(draft, path)
}
