package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// runExample runs a job of examples/fio on a file, which it names in the given
// variable. It returns the job's report, if fio succeeds, and whether the file changed.
func runExample(t *testing.T, text, variable string) (job *fio.Job, changed bool) {
	t.Helper()
	dir, before := t.TempDir(), make([]byte, 8<<20)
	// Not every filesystem has direct I/O.
	text = strings.NewReplacer("direct=1", "direct=0", "runtime=30", "runtime=100ms").Replace(text)
	for name, data := range map[string][]byte{"disk": before, "job.fio": []byte(text)} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(t.Context(), "fio", "--output-format=json", "--output=report", "job.fio")
	cmd.Dir, cmd.Env = dir, []string{variable + "=disk"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Logf("fio with %s: %v\n%s", variable, err, out)
	} else if jobs, err := fio.ReadReport(filepath.Join(dir, "report"), 1); err != nil {
		t.Fatal(err)
	} else {
		job = &jobs[0]
	}
	after, err := os.ReadFile(filepath.Join(dir, "disk"))
	if err != nil {
		t.Fatal(err)
	}
	return job, !bytes.Equal(before, after)
}

func TestExampleJobsRunTheLoadsAndWriteOnlyWhenTold(t *testing.T) {
	harness.Need(t, "fio")
	for _, l := range append([]load{{"verify", "randwrite", 64 << 10, 32}}, loads...) {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			file, err := os.ReadFile("../../examples/fio/" + l.name + ".fio")
			if err != nil {
				t.Fatal(err)
			}
			text, writes := string(file), strings.HasSuffix(l.pattern, "write")
			if !strings.Contains(text, "\nrw="+l.pattern+"\n") || !strings.Contains(text, fmt.Sprintf("\niodepth=%d\n", l.depth)) {
				t.Errorf("the job is not %s at depth %d", l.pattern, l.depth)
			}
			if strings.HasPrefix(text, "# WARNING") != writes {
				t.Error("a job must begin with a warning if it writes, and only then")
			}
			job, changed := runExample(t, text, "DEVICE")
			if changed || (job == nil) != writes {
				t.Fatalf("with DEVICE, the job gave %+v; the disk changed: %v", job, changed)
			}
			if writes {
				if job, changed = runExample(t, text, "DESTROY_DEVICE"); job == nil || !changed {
					t.Fatalf("with DESTROY_DEVICE, the job gave %+v; the disk changed: %v", job, changed)
				}
			}
			if ios := job.Read.IOs + job.Write.IOs; ios == 0 || job.Read.Bytes+job.Write.Bytes != ios*int64(l.size) {
				t.Errorf("the requests were not of %d bytes: %+v", l.size, job)
			}
			if l.name == "verify" && job.Read.Bytes != job.Write.Bytes {
				t.Errorf("of %d bytes, %d were read back", job.Write.Bytes, job.Read.Bytes)
			}
		})
	}
}
