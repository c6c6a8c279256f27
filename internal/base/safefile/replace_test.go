package safefile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAReplacedFileIsPrivateAndLeavesNoDraft(t *testing.T) {
	for name, replace := range map[string]func(string, []byte) error{"Replace": Replace, "ReplaceDurably": ReplaceDurably} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			file, folder := filepath.Join(dir, "file"), filepath.Join(dir, "folder")
			err := errors.Join(os.WriteFile(file, []byte("old and long"), 0o644), os.Mkdir(folder, 0o700), replace(file, []byte("new")))
			if err != nil {
				t.Fatal(err)
			}
			if got, _ := os.ReadFile(file); string(got) != "new" {
				t.Errorf("the file holds %q", got)
			}
			if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
				t.Errorf("the file is not private: %v, %v", info, err)
			}
			if replace(folder, nil) == nil {
				t.Error("a folder was replaced")
			}
			if left, _ := os.ReadDir(dir); len(left) != 2 {
				t.Errorf("the folder holds %v", left)
			}
		})
	}
}

// spy is a file system and a draft, one of whose calls fails.
type spy struct {
	failing string
	calls   []string
}

var errInjected = errors.New("injected")

func (s *spy) call(name string) error {
	s.calls = append(s.calls, name)
	if name == s.failing {
		return errInjected
	}
	return nil
}

func (s *spy) Name() string             { return "draft" }
func (s *spy) Sync() error              { return s.call("sync") }
func (s *spy) Close() error             { return s.call("close") }
func (s *spy) Remove(path string) error { return s.call("remove-" + path) }
func (s *spy) Rename(_, _ string) error { return s.call("rename") }
func (s *spy) SyncDir(string) error     { return s.call("syncdir") }

func TestOnlyASyncedDraftGetsTheName(t *testing.T) {
	for failing, want := range map[string]string{
		"":        "fill sync close rename syncdir",
		"fill":    "fill close remove-draft",
		"sync":    "fill sync close remove-draft",
		"close":   "fill sync close remove-draft",
		"rename":  "fill sync close rename remove-draft",
		"syncdir": "fill sync close rename syncdir",
	} {
		s := &spy{failing: failing}
		err := Publish(s, s, "file", func() error { return s.call("fill") })
		if got := strings.Join(s.calls, " "); got != want || errors.Is(err, errInjected) != (failing != "") {
			t.Errorf("with %q failing: got %q and %v, want %q", failing, got, err, want)
		}
	}
}
