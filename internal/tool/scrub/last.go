package scrub

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
)

const lastVersion = 1

// Last is what is kept of the scrubs of a whole LUN. docs/files.md describes the format.
// Fields may be added, but never change their meaning.
type Last struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	// Ended and Code are those of the last run, however far it came.
	Ended time.Time `json:"ended"`
	Code  exit.Code `json:"exit_code"`
	// Complete is the last run that came to the end, or nil.
	Complete *Result `json:"complete,omitempty"`
}

// Result is that of a complete scrub.
type Result struct {
	Ended   time.Time `json:"ended"`
	Seconds float64   `json:"seconds"`
	Totals
	Left uint64 `json:"blocks_left"` // of the bad ones, after any repair
}

var errNewer = errors.New("a newer version of iserctl wrote it")

func parseLast(text []byte) (l Last, err error) {
	err = json.Unmarshal(text, &l)
	switch {
	case l.Version > lastVersion:
		return l, errNewer
	case err == nil && (l.Version < 1 || l.URL == ""):
		return l, errors.New("it lacks its version or its URL")
	}
	return l, err
}

// History is the folder that has a Last for each URL, or "" for a user who has none.
type History string

// HistoryIn returns that of a state folder.
func HistoryIn(stateDir string) History { return History(filepath.Join(stateDir, "scrubs")) }

func (h History) path(url string) string {
	sum := sha256.Sum256([]byte(url))
	return filepath.Join(string(h), fmt.Sprintf("%x.json", sum[:8]))
}

func load(path string) (Last, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Last{}, err
	}
	return parseLast(text)
}

// Note records a run that began then and ends now, with code. If it did not get as far as to know
// the LUN's size, it is recorded only for a URL that was scrubbed before: it may be mistyped.
func (h History) Note(s *Summary, began time.Time, code exit.Code) error {
	path := h.path(s.URL)
	old, err := load(path)
	switch {
	case errors.Is(err, errNewer):
		return fmt.Errorf("%s: %w", path, err)
	case err != nil && s.Blocks == 0:
		return nil
	case err != nil:
		old = Last{}
	}
	l := Last{Version: lastVersion, URL: s.URL, Ended: time.Now().UTC(), Code: code, Complete: old.Complete}
	if s.Complete {
		l.Complete = &Result{l.Ended, time.Since(began).Seconds(), s.Totals, s.Left()}
	}
	text, _ := json.MarshalIndent(l, "", "  ") // it holds only text and numbers
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return err
	}
	return safefile.ReplaceDurably(path, append(text, '\n'))
}

// All returns the records that can be read, each under the name that Note gives it.
func (h History) All() (all []Last) {
	if h == "" {
		return nil
	}
	names, _ := fs.Glob(os.DirFS(string(h)), "*.json")
	for _, name := range names {
		path := filepath.Join(string(h), name)
		if l, err := load(path); err == nil && h.path(l.URL) == path {
			all = append(all, l)
		}
	}
	return all
}
