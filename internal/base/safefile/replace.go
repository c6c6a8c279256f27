package safefile

import (
	"errors"
	"os"
	"path/filepath"
)

// DraftSuffix ends the name under which [Replace] writes a file first.
const DraftSuffix = ".new"

// Replace gives the private file at path that content in one step, which need not
// survive a power loss. The caller keeps other writers away, and removes the draft
// that a killed process has left.
func Replace(path string, content []byte) error {
	draft, err := os.OpenFile(path+DraftSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	return settle(OS{}, draft, path, err)
}

// ReplaceDurably is Replace for a file that is whole after a power loss, and new if
// the call has returned. Each call has a hidden draft of its own, so writers need no lock.
func ReplaceDurably(path string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	return Publish(OS{}, draft, path, func() error {
		_, err := draft.Write(content)
		return err
	})
}

// Draft is an open file under a temporary name.
type Draft interface {
	Name() string
	Sync() error
	Close() error
}

// Publish has fill write draft, which it closes, and then makes it appear at path
// whole and durable, or not at all.
func Publish(fsys FS, draft Draft, path string, fill func() error) error {
	err := fill()
	if err == nil {
		err = draft.Sync()
	}
	if err := settle(fsys, draft, path, err); err != nil {
		return err
	}
	return fsys.SyncDir(path)
}

// settle closes draft and renames it, or removes it if that or the writing failed.
func settle(fsys FS, draft Draft, path string, writeErr error) error {
	err := errors.Join(writeErr, draft.Close())
	if err == nil {
		err = fsys.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = fsys.Remove(draft.Name()) // err says more
	}
	return err
}
