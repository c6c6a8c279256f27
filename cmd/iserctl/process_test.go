package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

const patience = 30 * time.Second

// scriptCommands is what the scripts in testdata have besides testscript's own.
var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	"exits":  command(exits),
	"start":  command(start),
	"finish": command(finish),
	"target": command(startTarget),
	"signal": command(sendSignal),
	"await":  command(await),
	"state":  command(awaitState),
	"tidy":   command(tidy),
	"opens":  command(opens),
	"scrape": command(scrape),
	"peer":   command(peer),
	"write":  command(writeBlock),
	"read":   command(readBlock),
}

func command(run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		run(ts, args)
	}
}

// exits CODE PROGRAM ARG... runs a program that must end with that code.
func exits(ts *testscript.TestScript, args []string) {
	expectCode(ts, args[0], ts.Exec(args[1], args[2:]...))
}

func expectCode(ts *testscript.TestScript, want string, err error) {
	got := 0
	if ended, ok := errors.AsType[*exec.ExitError](err); ok {
		got = ended.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(got) != want {
		ts.Fatalf("exit code %d, want %s", got, want)
	}
}

type (
	jobsKey struct{}
	jobs    map[string]*exec.Cmd
)

// start JOB PROGRAM ARG... runs a program in the background, with its output in
// JOB.out and JOB.err and its process id in $JOB.
func start(ts *testscript.TestScript, args []string) {
	name := args[0]
	cmd := exec.Command(args[1], args[2:]...)
	cmd.Dir = ts.MkAbs(".")
	for _, v := range []string{"PATH", "WORK", "TMPDIR", "GORACE", "GOCOVERDIR", "ISERCTL_RUNTIME_DIR", "ISERCTL_STATE_DIR", "ISERCTL_CONFIG_DIR"} {
		cmd.Env = append(cmd.Env, v+"="+ts.Getenv(v))
	}
	stdout, err := os.Create(ts.MkAbs(name + ".out"))
	ts.Check(err)
	defer stdout.Close()
	stderr, err := os.Create(ts.MkAbs(name + ".err"))
	ts.Check(err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	ts.Check(cmd.Start())
	ts.Value(jobsKey{}).(jobs)[name] = cmd
	ts.Setenv(name, strconv.Itoa(cmd.Process.Pid))
	ts.Defer(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// finish JOB CODE waits for a job, and makes its output the current one.
// The code of a job that a signal killed is -1.
func finish(ts *testscript.TestScript, args []string) {
	cmd := ts.Value(jobsKey{}).(jobs)[args[0]]
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	err := cmd.Wait()
	fmt.Fprint(ts.Stdout(), ts.ReadFile(args[0]+".out"))
	fmt.Fprint(ts.Stderr(), ts.ReadFile(args[0]+".err"))
	expectCode(ts, args[1], err)
}

// target ARG... starts the job "target" on a free port, and sets $PORTAL, $IQN
// and the $URL of LUN 0.
func startTarget(ts *testscript.TestScript, args []string) {
	start(ts, append([]string{"target", "iserctl", "target", "--listen", "127.0.0.1:0"}, args...))
	await(ts, []string{"target.out", `^(?<URL>iser://(?<PORTAL>.*)/(?<IQN>.*)/0)\n`})
}

// signal NAME PID sends a signal.
func sendSignal(ts *testscript.TestScript, args []string) {
	pid, err := strconv.Atoi(args[1])
	ts.Check(err)
	ts.Check(unix.Kill(pid, unix.SignalNum("SIG"+args[0])))
}

func eventually(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// await FILE PATTERN waits for a match in a file, or in stdout, and stores each
// named group in the variable of that name.
func await(ts *testscript.TestScript, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[1])
	if !eventually(func() bool { return capture(ts, pattern, ts.ReadFile(args[0])) }) {
		ts.Fatalf("no match in %s:\n%s", args[0], ts.ReadFile(args[0]))
	}
}

func capture(ts *testscript.TestScript, pattern *regexp.Regexp, text string) bool {
	match := pattern.FindStringSubmatch(text)
	for i, value := range match {
		if name := pattern.SubexpNames()[i]; name != "" {
			ts.Setenv(name, value)
		}
	}
	return match != nil
}

// state STATE waits until an attachment is in that state, and sets $PID and $LOG.
func awaitState(ts *testscript.TestScript, args []string) {
	pattern := regexp.MustCompile(`"pid": (?<PID>\d+),\s+"state": "` + args[0] + `"[^}]*"log": "(?<LOG>.*)"`)
	if !eventually(func() bool {
		ts.Check(ts.Exec("iserctl", "list", "--json"))
		return capture(ts, pattern, ts.ReadFile("stdout"))
	}) {
		ts.Fatalf("no attachment is %s", args[0])
	}
}

// tidy waits until no attachment has a process or a file.
func tidy(ts *testscript.TestScript, _ []string) {
	work := ts.Getenv("WORK")
	if !eventually(func() bool { return len(attachmentProcesses(work)) == 0 }) || litter(work) != nil {
		ts.Fatalf("left behind: processes %v, files %q", attachmentProcesses(work), litter(work))
	}
}

// attachmentProcesses returns the processes that a script's logins started.
func attachmentProcesses(work string) (pids []int) {
	all, _ := procfs.AllProcs()
	for _, p := range all { // any of them may have ended
		if args, _ := p.CmdLine(); !slices.Contains(args, "serve-attachment") {
			continue
		}
		if env, _ := p.Environ(); slices.Contains(env, "WORK="+work) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// litter returns the sockets, runtime files, temporary files and race reports of a script.
func litter(work string) (found []string) {
	_ = filepath.WalkDir(work, func(path string, d fs.DirEntry, err error) error {
		switch parent := filepath.Base(filepath.Dir(path)); {
		case err != nil:
		case strings.HasPrefix(d.Name(), "race."):
			report, _ := os.ReadFile(path)
			found = append(found, string(report))
		case d.Type() == fs.ModeSocket || parent == "run" || parent == ".tmp":
			found = append(found, path)
		}
		return nil
	})
	return found
}

// leftovers names what a finished script left, and kills the processes among it.
func leftovers(work string) []string {
	left := litter(work)
	for _, pid := range attachmentProcesses(work) {
		left = append(left, fmt.Sprint("process ", pid))
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	return left
}
