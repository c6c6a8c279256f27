package daemon

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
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

func newSlot(t *testing.T) slot {
	t.Helper()
	dir, err := Dir(filepath.Join(t.TempDir(), "run")).create()
	must(t, err)
	return slot(filepath.Join(string(dir), "0123456789abcdef"))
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
		env := map[string]string{DirEnv: tc.own, "XDG_RUNTIME_DIR": tc.xdg, "TMPDIR": "/elsewhere"}
		if got := defaultPath(func(name string) string { return env[name] }, tc.uid); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestEnvironHoldsNoCredentials(t *testing.T) {
	t.Setenv("LIBISCSI_CHAP_TARGET_PASSWORD", "hunter2")
	if env := strings.Join(Dir("/d").Environ(), " "); strings.Contains(env, "hunter2") || !strings.HasSuffix(env, DirEnv+"=/d") {
		t.Error("the secret is there, or the folder is not")
	}
}

func TestRecordFormatIsStable(t *testing.T) {
	want := readFile(t, "testdata/record-v1.json")
	r, err := parseRecord(want)
	must(t, err)
	s := newSlot(t)
	must(t, s.save(r))
	want = bytes.Replace(want, []byte(`"pid"`), []byte(`"frontend": "nbd-socket",`+"\n  "+`"pid"`), 1)
	if got := readFile(t, s.recordPath()); !bytes.Equal(got, want) {
		t.Errorf("got:\n%s", got)
	}
}

func TestUnknownFrontEndIsLeftToTheNewerVersion(t *testing.T) {
	s, r := newSlot(t), keptRecord(t)
	r.Frontend = "future"
	must(t, s.save(r))
	if err := s.bury(t.Context(), false); !errors.Is(err, errNewerRecord) || r.CheckTakeover() == nil {
		t.Errorf("a logout gives %v, and a restart %v", err, r.CheckTakeover())
	}
}

func TestFailedSaveKeepsTheOldRecord(t *testing.T) {
	s := newSlot(t)
	old := keptRecord(t)
	old.Settings = nil
	must(t, s.save(old))
	must(t, os.Mkdir(s.recordPath()+draftSuffix, 0o700))
	saveErr := s.save(record{Version: recordVersion})
	if got, err := s.load(); saveErr == nil || !reflect.DeepEqual(got, old) {
		t.Errorf("save: %v; load: %+v, %v", saveErr, got, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(readFile(f, "testdata/record-v1.json"))
	f.Add([]byte(`{"version": 2, "pid": "one"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := parseRecord(text)
		refused := errors.Is(err, errNewerRecord) || errors.Is(err, errDamagedRecord)
		if refused != (reflect.DeepEqual(r, record{})) || !refused && r.Version != recordVersion {
			t.Fatalf("got %+v, %v", r, err)
		}
	})
}

func TestEachEventIsOnePrintableLine(t *testing.T) {
	for want, err := range map[string]error{
		`msg="PI error" actual=0x00000009 expected=0x00000007 field=ref_tag found_by=initiator lba=7 op=read`: &lun.PIError{
			LBA: 7, Field: pi.FieldRefTag, Expected: 7, Actual: 9, HasValues: true,
		},
		`msg="PI error" field=guard found_by=target lba=7 op=write`: &lun.PIError{
			LBA: 7, Field: pi.FieldGuard, Write: true, ByTarget: true,
		},
		`msg="command failed" error="a\nb\x1b"`: errors.New("a\nb\x1b"),
	} {
		var out bytes.Buffer
		a := attachment{log: logging.New(&out, logging.Text)}
		a.log.Formatter.(*logrus.TextFormatter).DisableTimestamp = true
		a.logEvent(lun.Event{Err: err})
		if got := out.String(); got != "level=error "+want+"\n" {
			t.Errorf("got %q, want %s", got, want)
		}
	}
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
		if _, err := Dir(path).create(); err == nil || !strings.Contains(err.Error(), "another user") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
