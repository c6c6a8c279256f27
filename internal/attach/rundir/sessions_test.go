package rundir

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func keptRecord(t *testing.T) record.Record {
	r, err := record.Parse(readFile(t, "../testdata/record-v1-device.json"))
	must(t, err)
	return r
}

func TestKeptSessionFileTellsWhatToFence(t *testing.T) {
	kept := readFile(t, "../testdata/sessions-v1.json")
	_, got, err := ParseSessions(kept)
	must(t, err)
	want := connect.Earlier{
		Earlier: lun.Earlier{Sessions: lun.Sessions{InitiatorName: "iqn.2003-01.com.example:host", ISID: [6]byte{0x80, 0xa1, 0xb2, 0xc3, 0xd4, 0xe5}, Queues: 2}},
		Scheme:  connect.SchemeISER, Provider: connect.ProviderRDMACore, Portals: []string{"192.0.2.7:3260", "192.0.2.8:3260"},
		Target: "iqn.2003-01.com.example:disks", LUN: 300,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	path, err := Files("/run/iserctl/0123456789abcdef").SessionsOf(keptRecord(t)).Write(t.TempDir())
	if must(t, err); !strings.HasPrefix(filepath.Base(path), "480aed5c0c76d7c8-40452b00be7f6b67.") || !bytes.Equal(readFile(t, path), kept) {
		t.Errorf("wrote %s:\n%s", path, readFile(t, path))
	}
}

func FuzzSessionFile(f *testing.F) {
	f.Add(readFile(f, "../testdata/sessions-v1.json"))
	f.Fuzz(func(t *testing.T, text []byte) {
		_, old, err := ParseSessions(text)
		if err == nil && (old.Queues < 1 || old.Queues > lun.MaxQueues || old.ISID == [6]byte{} || len(old.Portals) > lun.MaxPaths) {
			t.Fatalf("got %+v", old)
		}
	})
}

func TestStateFolderFollowsTheUserAndTheEnvironment(t *testing.T) {
	for _, tc := range []struct {
		uid                  int
		own, xdg, home, want string
	}{
		{0, "/own", "/xdg", "/home", "/own"},
		{0, "", "/xdg", "/home", "/var/lib/iserctl"},
		{1000, "", "/xdg", "/home", "/xdg/iserctl"},
		{1000, "", "relative", "/home", "/home/.local/state/iserctl"},
		{1000, "", "", "", ""},
	} {
		env := map[string]string{StateDirEnv: tc.own, "XDG_STATE_HOME": tc.xdg, "HOME": tc.home}
		if got := stateDir(func(name string) string { return env[name] }, tc.uid); got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}

func TestLogoutKeepsTheSessionsOfAnOlderVersionsDeadProcess(t *testing.T) {
	for _, fenced := range []bool{false, true} {
		s, r := newFiles(t), keptRecord(t)
		r.Fenced, r.Frontend, r.Device = fenced, option.NBDSocket, filepath.Join(string(s.Dir()), "gone.sock")
		must(t, s.Save(r))
		must(t, s.CleanUp(t.Context(), false))
		left, err := os.ReadDir(string(s.Dir()))
		if must(t, err); (len(left) == 0) != fenced {
			t.Errorf("fenced %v: %v is left", fenced, left)
		}
	}
}

func TestSessionFileIsFoundByAnyOfItsTargetsAndByItsVolume(t *testing.T) {
	kept := readFile(t, "../testdata/sessions-v1-spread.json")
	f, old, err := ParseSessions(kept)
	if must(t, err); old.Sessions.Paths != 2 || len(old.Portals) != 2 || old.Portals[0] != "192.0.2.7:3260?bind=eth0" {
		t.Errorf("got %+v", old)
	}
	dir := t.TempDir()
	t.Setenv(StateDirEnv, dir)
	path, err := f.Write(dir)
	must(t, err)
	const older = "480aed5c0c76d7c8-40452b00be7f6b67.sessions" // as named before there were tags
	const olderIdentity = "naa.6001405000000003"
	olderPath := filepath.Join(dir, older)
	must(t, os.WriteFile(olderPath, bytes.ReplaceAll(kept, []byte(f.Identity), []byte(olderIdentity)), 0o600))
	for _, tc := range []struct{ lun, identity, want string }{
		{"a/4", "", path}, {"B/5", "", path}, {"c/0", f.Identity, path}, {"b/4", "naa.6001405000000002", ""},
		{"disks/300", "", olderPath}, {"c/0", olderIdentity, olderPath},
	} {
		u, _ := connect.ParseURL("iscsi://h/iqn.2003-01.com.example:" + tc.lun)
		got := Files(filepath.Join(t.TempDir(), "other")).ReadSessionFiles([]connect.URL{u}, tc.identity)
		if tc.want == "" && len(got) > 0 || tc.want != "" && (len(got) != 1 || !bytes.Equal(got[tc.want], readFile(t, tc.want))) {
			t.Errorf("%v: got %q", tc, got)
		}
	}
}
