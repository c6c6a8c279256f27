package harness

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// A Rig gives one test folders of its own, so that it sees no other test's attachments, nor the user's.
type Rig struct {
	Env []string // added to iserctl's environment

	t      testing.TB
	binary func() (string, error)
	dir    string
	names  atomic.Int32
}

// New sets up a rig until the test ends.
func New(t testing.TB) *Rig {
	t.Helper()
	// The name of t.TempDir can be too long for a socket.
	dir, err := os.MkdirTemp("", "iserctl-")
	check(t, err)
	r := &Rig{t: t, binary: binary, dir: dir}
	t.Cleanup(func() {
		r.checkProcesses()
		r.checkFiles()
		check(t, os.RemoveAll(dir))
	})
	check(t, os.Mkdir(filepath.Join(dir, "tmp"), 0o700))
	return r
}

// NewWithoutRaceDetector is New for a test that measures memory, or moves gigabytes.
func NewWithoutRaceDetector(t testing.TB) *Rig {
	t.Helper()
	r := New(t)
	r.binary = plainBinary
	return r
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Path returns a path in the rig's folder that has not been used before.
func (r *Rig) Path(name string) string {
	return filepath.Join(r.dir, strconv.Itoa(int(r.names.Add(1)))+"-"+name)
}

// RuntimeDir returns the rig's runtime folder.
func (r *Rig) RuntimeDir() string { return filepath.Join(r.dir, "run") }

// StateDir returns the folder of the rig's session files.
func (r *Rig) StateDir() string { return filepath.Join(r.dir, "state") }

// mark is the variable by which the rig knows its own processes.
func (r *Rig) mark() string { return "TEST_RIG=" + r.dir }

// Start starts iserctl.
func (r *Rig) Start(args ...string) *Process {
	r.t.Helper()
	path, err := r.binary()
	check(r.t, err)
	cmd := exec.Command(path, args...)
	cmd.Dir = r.dir
	cmd.Env = append(os.Environ(), r.mark(),
		"ISERCTL_RUNTIME_DIR="+r.RuntimeDir(),
		"ISERCTL_STATE_DIR="+r.StateDir(),
		"ISERCTL_CONFIG_DIR="+filepath.Join(r.dir, "etc"),
		"TMPDIR="+filepath.Join(r.dir, "tmp"),
		// A daemon's exit status and standard error reach nobody, so race reports go to files.
		"GORACE=atexit_sleep_ms=0 log_path="+filepath.Join(r.dir, "race"))
	cmd.Env = append(cmd.Env, r.Env...)
	return Start(r.t, cmd)
}

// Run runs iserctl to its end.
func (r *Rig) Run(args ...string) Result {
	r.t.Helper()
	return r.Start(args...).Wait()
}

// Must runs iserctl, which must succeed.
func (r *Rig) Must(args ...string) Result {
	r.t.Helper()
	return r.Start(args...).Succeed()
}

// JSON runs iserctl with --json and decodes what it prints into v.
func (r *Rig) JSON(v any, args ...string) {
	r.t.Helper()
	out := r.Must(append(args, "--json")...).Stdout
	if err := json.Unmarshal([]byte(out), v); err != nil {
		r.t.Fatalf("iserctl %v: %v in %s", args, err, out)
	}
}

// processes returns those that descend from the rig's commands, daemons included.
func (r *Rig) processes() (pids []int) {
	for _, p := range AllProcs(r.t) {
		if env, _ := p.Environ(); slices.Contains(env, r.mark()) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (r *Rig) checkProcesses() {
	if poll(5*time.Second, func() bool { return len(r.processes()) == 0 }) {
		return
	}
	for _, pid := range r.processes() {
		if p, err := procfs.NewProc(pid); err == nil {
			args, _ := p.CmdLine()
			r.t.Errorf("process %d was left behind: %q", pid, args)
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// checkFiles looks for race reports, and for sockets, records and temporary files that were not removed.
func (r *Rig) checkFiles() {
	reports, _ := filepath.Glob(filepath.Join(r.dir, "race.*"))
	for _, file := range reports {
		report, _ := os.ReadFile(file)
		r.t.Errorf("the race detector found this in iserctl:\n%s", report)
	}
	check(r.t, filepath.WalkDir(r.dir, func(path string, d fs.DirEntry, err error) error {
		parent := filepath.Dir(path)
		if err == nil && (d.Type() == fs.ModeSocket || parent == r.RuntimeDir() || parent == filepath.Join(r.dir, "tmp")) {
			r.t.Errorf("%s was left behind", path)
		}
		return err
	}))
}
