//go:build guest

package capability

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// inNamespace is set in the process that is the root of a user namespace.
const inNamespace = "ISERCTL_TEST_IN_NAMESPACE"

func TestGuestRootOfAUserNamespaceHasNothingOnTheHost(t *testing.T) {
	inside := os.Getenv(inNamespace) != ""
	if !Effective().Has(unix.CAP_IPC_LOCK) || OnHost().Has(unix.CAP_IPC_LOCK) == inside {
		t.Fatalf("in a namespace: %v; effective %#x, on the host %#x", inside, Effective(), OnHost())
	}
	if inside {
		return
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inNamespace+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{Size: 1}}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}
