package rundir

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/record"
)

func TestDeviceThatShowsItsIDCostsOneRecord(t *testing.T) {
	d, err := Dir(filepath.Join(t.TempDir(), "run")).Create()
	if err != nil {
		t.Fatal(err)
	}
	all := []Files{Files(d + "/0000000000000000"), Files(d + "/1111111111111111")}
	for _, files := range all {
		if err := files.Save(record.Record{Version: record.Version}); err != nil {
			t.Fatal(err)
		}
	}
	for id, want := range map[string][]Files{"": all, all[1].ID(): all[1:], "another program's": nil} {
		var got []Files
		records, err := d.recordsWith(id)
		for files := range records {
			got = append(got, files)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", id, got, err, want)
		}
	}
}
