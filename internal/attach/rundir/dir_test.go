package rundir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/safefile"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func newFiles(t *testing.T) Files {
	t.Helper()
	dir, err := Dir(filepath.Join(t.TempDir(), "run")).Create()
	must(t, err)
	return Files(filepath.Join(string(dir), "0123456789abcdef"))
}

func TestRuntimeFolderFollowsTheUserAndTheEnvironment(t *testing.T) {
	for _, tc := range []struct {
		uid            int
		own, xdg, want string
	}{
		{0, "/own", "/xdg", "/own"},
		{0, "", "/xdg", "/run/iserctl"},
		{1000, "", "/xdg", "/xdg/iserctl"},
		{1000, "", "relative", "/tmp/iserctl-1000"},
		{1000, "", "", "/tmp/iserctl-1000"},
	} {
		env := map[string]string{Env: tc.own, "XDG_RUNTIME_DIR": tc.xdg, "TMPDIR": "/elsewhere"}
		if got := defaultPath(func(name string) string { return env[name] }, tc.uid); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestEnvironHoldsNoCredentials(t *testing.T) {
	t.Setenv("LIBISCSI_CHAP_TARGET_PASSWORD", "hunter2")
	if env := strings.Join(Dir("/d").Environ(), " "); strings.Contains(env, "hunter2") || !strings.HasSuffix(env, Env+"=/d") {
		t.Error("the secret is there, or the folder is not")
	}
}

func TestRecordFormatIsStable(t *testing.T) {
	want := readFile(t, "../testdata/record-v1.json")
	r, err := record.Parse(want)
	must(t, err)
	s := newFiles(t)
	must(t, s.Save(r))
	want = bytes.Replace(want, []byte(`"pid"`), []byte(`"frontend": "nbd-socket",`+"\n  "+`"pid"`), 1)
	if got := readFile(t, s.recordPath()); !bytes.Equal(got, want) {
		t.Errorf("got:\n%s", got)
	}
}

func TestUnknownFrontEndIsLeftToTheNewerVersion(t *testing.T) {
	s, r := newFiles(t), keptRecord(t)
	r.Frontend = "future"
	must(t, s.Save(r))
	if err := s.CleanUp(t.Context(), false); !errors.Is(err, record.ErrNewer) || r.CheckTakeover() == nil {
		t.Errorf("a logout gives %v, and a restart %v", err, r.CheckTakeover())
	}
}

func TestFailedSaveKeepsTheOldRecord(t *testing.T) {
	s := newFiles(t)
	old := keptRecord(t)
	old.Settings = nil
	must(t, s.Save(old))
	must(t, os.Mkdir(s.recordPath()+safefile.DraftSuffix, 0o700))
	saveErr := s.Save(record.Record{Version: record.Version})
	if got, err := s.Load(); saveErr == nil || !reflect.DeepEqual(got, old) {
		t.Errorf("save: %v; load: %+v, %v", saveErr, got, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(readFile(f, "../testdata/record-v1.json"))
	f.Add([]byte(`{"version": 2, "pid": "one"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := record.Parse(text)
		refused := errors.Is(err, record.ErrNewer) || errors.Is(err, record.ErrDamaged)
		if refused != (reflect.DeepEqual(r, record.Record{})) || !refused && r.Version != record.Version {
			t.Fatalf("got %+v, %v", r, err)
		}
	})
}

func TestAnotherUsersFolderIsRefused(t *testing.T) {
	theirs := "/"
	if os.Geteuid() == 0 {
		theirs = t.TempDir()
		must(t, os.Chown(theirs, 65534, 65534))
	}
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(theirs, link))
	for _, path := range []string{theirs, link} {
		if _, err := Dir(path).Create(); err == nil || !strings.Contains(err.Error(), "another user") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
