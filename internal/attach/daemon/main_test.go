package daemon

import (
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func newFiles(t *testing.T) rundir.Files {
	dir, err := rundir.Dir(filepath.Join(t.TempDir(), "run")).Create()
	must(t, err)
	return rundir.Files(filepath.Join(string(dir), "0123456789abcdef"))
}

func keptRecord(t *testing.T) record.Record {
	r, err := record.Parse(readFile(t, "../testdata/record-v1-device.json"))
	must(t, err)
	return r
}
