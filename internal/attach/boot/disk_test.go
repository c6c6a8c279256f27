package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect/option"
)

func TestABareDeviceNameComesAfterEveryOtherName(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	work := t.TempDir()
	t.Chdir(work)
	dir, err := rundir.Dir(filepath.Join(work, "run")).Create()
	check(err)
	socket := filepath.Join(work, "nbd9002")
	for i, device := range []string{"/dev/nbd9000", "/dev/ublkb9000", "/dev/nbd9001", "/dev/nbd9002", socket} {
		u, err := option.ParseURL(fmt.Sprint("iser://127.0.0.1/iqn.2026-01.com.example:disks/", i))
		check(err)
		check(dir.Of(u).Save(record.Record{Version: record.Version, Status: record.Status{URL: u.String(), Device: device}}))
	}
	check(os.WriteFile("nbd9001", nil, 0o600))
	for name, want := range map[string]string{"nbd9000": "/dev/nbd9000", "ublkb9000": "/dev/ublkb9000", "nbd9001": "", "nbd9002": socket, "nbd9003": ""} {
		got := ""
		d, err := Site{Runtime: dir}.Find(t.Context(), name)
		if err == nil {
			got = d.Attached.Device
		}
		if got != want {
			t.Errorf("%s is %q, not %q: %v", name, got, want, err)
		}
	}
}
