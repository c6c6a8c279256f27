package attach

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/poll"
)

const endFirstThread = "ISERCTL_TEST_END_FIRST_THREAD"

// Only init is sure to run on the first thread.
func init() {
	if os.Getenv(endFirstThread) != "" {
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	}
}

func TestAProcessLivesWhileAnyOfItsThreadsDoes(t *testing.T) {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), endFirstThread+"=1")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	poll.Until(t.Context(), time.Minute, func() bool { return processStat(pid).State == "Z" })
	if state := processStat(pid).State; state != "Z" || hasExited(pid) {
		t.Errorf("in state %s, hasExited() = %v", state, hasExited(pid))
	}
	_ = cmd.Process.Kill()
	if awaitExit(t.Context(), pid, time.Minute); !hasExited(pid) {
		t.Error("it has not exited after a kill")
	}
	_ = cmd.Wait()
}
