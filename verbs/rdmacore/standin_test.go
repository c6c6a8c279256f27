//go:build cgo

package rdmacore

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// anywhere is an address that the stand-in serves. No packet leaves the process.
const anywhere = "127.0.0.1:0"

// loadStandIn builds testdata/standin and loads it as all three libraries, for
// the rest of the process. So the guest's tests must not call it.
var loadStandIn = sync.OnceValue(func() (err error) {
	if ibv.Folder, err = os.MkdirTemp("", "standin"); err != nil {
		return err
	}
	defer os.RemoveAll(ibv.Folder)
	sources, _ := filepath.Glob("testdata/standin/*.c")
	library := filepath.Join(ibv.Folder, "libibverbs.so.1")
	args := []string{"-shared", "-fPIC", "-O1", "-Iinternal/ibv", "-o", library}
	if out, err := exec.Command("gcc", append(args, sources...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("build the stand-in: %w\n%s", err, out)
	}
	for _, name := range []string{"librdmacm.so.1", "libmlx5.so.1"} {
		if err := os.Symlink(library, filepath.Join(ibv.Folder, name)); err != nil {
			return err
		}
	}
	if err := ibv.Load(); err != nil {
		return err
	}
	return ibv.LoadMLX5()
})

// standIn is the stand-in's log for one test.
type standIn struct {
	t    *testing.T
	path string
}

// useStandIn fails the test if, at its end, a rule was broken or anything is left.
func useStandIn(t *testing.T) standIn {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("the stand-in library needs gcc")
	}
	must(t, loadStandIn())
	s := standIn{t, filepath.Join(t.TempDir(), "log")}
	must(t, os.WriteFile(s.path, nil, 0o600))
	t.Setenv("STANDIN_LOG", s.path)
	t.Cleanup(func() {
		counts := s.counts()
		for line, n := range counts {
			if line[0] == '!' {
				t.Errorf("broken %d times: %s", n, line[1:])
			} else if line[0] == '+' && n != counts["-"+line[1:]] {
				t.Errorf("%s: %d were made and %d freed", line[1:], n, counts["-"+line[1:]])
			}
		}
		if ledger.total != 0 {
			t.Errorf("the ledger still has %d bytes", ledger.total)
		}
	})
	return s
}

func (s standIn) inject(fault string) { s.t.Setenv("STANDIN_FAULT", fault) }

// counts returns how often each line is in the log.
func (s standIn) counts() map[string]int {
	log, err := os.ReadFile(s.path)
	must(s.t, err)
	counts := map[string]int{}
	for line := range strings.Lines(string(log)) {
		counts[strings.TrimSpace(line)]++
	}
	return counts
}
