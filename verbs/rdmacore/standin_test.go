//go:build cgo

package rdmacore

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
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

// profileNames returns the names of the stand-in's devices, in the order of their addresses.
var profileNames = sync.OnceValue(func() (names []string) {
	source, _ := os.ReadFile("testdata/standin/profiles.c") // without it no name is found
	for _, match := range regexp.MustCompile(`\.name = "(.+)"`).FindAllSubmatch(source, -1) {
		names = append(names, string(match[1]))
	}
	return names
})

// on returns the address, with port 0, of the device that has the profile of that name.
func on(profile string) string { return via(profile, anywhere) }

// via returns the address by which that device reaches a listener on any device.
func via(profile, listener string) string {
	n := slices.Index(profileNames(), profile)
	if n < 0 {
		panic("the stand-in has no profile " + profile)
	}
	return fmt.Sprintf("127.%d.0.1:%d", n, netip.MustParseAddrPort(listener).Port())
}

// standIn is the stand-in's log for one test.
type standIn struct {
	t       testing.TB
	path    string
	sockets *[]int // the stand-in's ends of the gates
}

// useStandIn fails the test if, at its end, a rule was broken or anything is left.
func useStandIn(t testing.TB) standIn {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("the stand-in library needs gcc")
	}
	must(t, loadStandIn())
	verdicts.Clear() // a fault changes what a device does
	s := standIn{t, filepath.Join(t.TempDir(), "log"), new([]int)}
	must(t, os.WriteFile(s.path, nil, 0o600))
	t.Setenv("STANDIN_LOG", s.path)
	// Adding a variable could move the environment while the stand-in reads it.
	t.Setenv("STANDIN_FAULT", "")
	t.Setenv("STANDIN_HOLD", "")
	t.Cleanup(func() {
		for _, fd := range *s.sockets {
			unix.Close(fd)
		}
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

// gate holds calls of the stand-in, as slow firmware would.
type gate struct {
	t    testing.TB
	file *os.File
}

// hold makes every later call of function, which is ibv_reg_mr or ibv_dereg_mr,
// wait at a gate. The gate opens at the latest when the test ends.
func (s standIn) hold(function string) gate {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(s.t, err)
	must(s.t, unix.SetNonblock(fds[0], true))
	g := gate{s.t, os.NewFile(uintptr(fds[0]), "gate")}
	*s.sockets = append(*s.sockets, fds[1])
	s.t.Setenv("STANDIN_HOLD", fmt.Sprint(function, " ", fds[1]))
	s.t.Cleanup(g.open)
	return g
}

// await returns when n more calls have come to the gate.
func (g gate) await(n int) {
	g.t.Helper()
	must(g.t, g.file.SetReadDeadline(time.Now().Add(verbstest.Patience)))
	if got, err := io.ReadFull(g.file, make([]byte, n)); err != nil {
		g.t.Fatalf("%d of %d calls came to the gate: %v", got, n, err)
	}
}

// open lets all calls through, from now on.
func (g gate) open() { g.file.Close() }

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
