package store

import (
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// start makes the outcome of recovery durable, and then readies the files that
// guard writes. On a full disk Open goes on without it, and each change tries again.
func (l *LUN) start() (err error) {
	if l.started.Load() {
		return nil
	}
	l.starting.Lock()
	defer l.starting.Unlock()
	if l.started.Load() {
		return nil
	}
	if err := l.pending.drain(l); err != nil {
		return err
	}
	if l.lastRun.unclean || l.repaired > 0 {
		if err := l.Sync(); err != nil {
			return err
		}
	}
	if l.lastRun.cacheLost || !l.lostWrites { // the list is of an earlier loss
		if err := l.removeIfThere(toldSuffix); err != nil {
			return err
		}
	}
	if l.lastRun.voidsCursor() {
		if err := l.removeIfThere(protectingSuffix); err != nil {
			return err
		}
	}
	if l.tuples != nil && l.intent == nil {
		if l.intent, err = openIntent(l.fs, l.base+intentSuffix); err != nil {
			return err
		}
	}
	if l.tuples != nil {
		if err := l.dirty.reset(l.fs, l.base+dirtySuffix); err != nil {
			return err
		}
	}
	if err := l.saveServing(l.writesFiles(), l.lostWrites); err != nil {
		return err
	}
	if l.writesFiles() { // a process that was killed may have left a name that is not durable
		if err := l.fs.SyncDir(l.serving.path); err != nil {
			return err
		}
	}
	l.started.Store(true)
	return nil
}

// removeIfThere looks first, because a read-only folder refuses even to remove nothing.
func (l *LUN) removeIfThere(suffix string) error {
	if size, _ := fileSize(l.fs, l.base+suffix); size == absent {
		return nil
	}
	return remove(l.fs, l.base+suffix)
}

// writesFiles reports whether blocks or tuples change while the LUN is served.
func (l *LUN) writesFiles() bool { return !l.readOnly || l.protects }

func (l *LUN) saveServing(open, lost bool) error {
	if !l.writesFiles() && !l.lastRun.unclean {
		return nil // there is no news, and the folder of a LUN without PI may be read-only
	}
	return l.serving.save(serving{Open: open, Lost: lost, Size: l.offset(l.Blocks())})
}

// Close syncs and unlocks the files. No other call may be running or follow it.
func (l *LUN) Close() error {
	if l.pass != nil {
		l.pass.stop()
	}
	return errors.Join(l.stop(), l.release())
}

// stop records a clean stop, if it is one.
func (l *LUN) stop() error {
	unstored, unsynced := l.pending.drain(l), l.Sync()
	moved := errors.Is(unsynced, vfs.ErrMoved)
	switch {
	case unsynced != nil && !moved:
		return unsynced
	case unstored != nil:
		return fmt.Errorf("some tuples are not stored: %w; make room and start the target again", unstored)
	case !l.started.Load():
		return unsynced
	}
	var errs []error
	if l.tuples != nil {
		_, err := l.dirty.clearSynced(false)
		// Nothing would tell the next start that an entry on the disk is stale.
		errs = append(errs, err, fileError("sync", l.intent.file, l.intent.file.Sync()))
	}
	if !l.readOnly && !moved {
		errs = append(errs, l.forgetUnmapping())
	}
	if moved { // a new loss, of which nobody has heard
		errs = append(errs, remove(l.fs, l.told.path))
	} else {
		l.told.save()
	}
	lost := l.lostWrites || moved
	err := l.saveServing(false, lost)
	if noSpace(err) && !lost { // no file means a clean stop too
		err = errors.Join(remove(l.fs, l.serving.path), l.fs.SyncDir(l.serving.path))
	}
	// The data is safe, and a full disk costs only a needless recovery.
	return errors.Join(unsynced, errors.Join(slices.DeleteFunc(append(errs, err), noSpace)...))
}

func (l *LUN) release() error {
	errs := []error{l.serving.close(), l.unlockMeta()}
	if l.intent != nil {
		errs = append(errs, l.intent.close())
	}
	if l.tuples != nil {
		errs = append(errs, l.dirty.close(), l.tuples.close())
	}
	return errors.Join(append(errs, l.image.Close())...)
}
