package vm

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

var sharedMemory = []string{"-object", "memory-backend-memfd,id=mem,size=64M,share=on", "-machine", "memory-backend=mem"}

// firmware runs the QEMU of that kernel's guest with nothing to boot.
func firmware(kernel, socket string, args ...string) *exec.Cmd {
	args = append([]string{"qemu-system-x86_64", "-m", "64", "-display", "none", "-nodefaults",
		"-chardev", "socket,id=disk,path=" + socket, "-device", "vhost-user-scsi-pci,chardev=disk,t10_pi=on"}, args...)
	if kernel == "7" {
		return exec.Command("../lab/newer", args...)
	}
	return exec.Command(args[0], args[1:]...)
}

func forEachQEMU(t *testing.T, test func(t *testing.T, kernel string)) {
	harness.Need(t, "qemu-system-x86_64")
	t.Run("QEMU 7", func(t *testing.T) { test(t, "6.12") })
	t.Run("QEMU 10", func(t *testing.T) { test(t, "7") })
}

func TestHeavyMemoryThatIsNotSharedIsNamedInTheLog(t *testing.T) {
	forEachQEMU(t, func(t *testing.T, kernel string) {
		for _, memory := range [][]string{nil, {"-object", "memory-backend-memfd,id=mem,size=64M,share=off", "-machine", "memory-backend=mem"}} {
			s := newSite(t, harness.DefaultFormat)
			qemu := harness.Start(t, firmware(kernel, s.Device, memory...))
			s.AwaitLog("level=warning", "shared;", "memory-backend-memfd,id=mem,size=SIZE,share=on")
			qemu.Kill()
		}
	})
}

// The firmware reads the first block, finds nothing to boot, and resets the machine.
func TestHeavyFirmwareFindsTheDiskAfterEachReboot(t *testing.T) {
	forEachQEMU(t, func(t *testing.T, kernel string) {
		s := newSite(t, harness.DefaultFormat)
		qemu := harness.Start(t, firmware(kernel, s.Device, append(sharedMemory, "-boot", "order=c,reboot-timeout=0")...))
		qemu.Await("three boots", func() bool { return count(s.rig, s.Attachment).Reads >= 3 })
		log, err := os.ReadFile(s.LogFile)
		if must(t, err); strings.Contains(string(log), "level=warning") || piFrom(s.rig) != "application" {
			t.Errorf("PI starts in %q, and the log has:\n%s", piFrom(s.rig), log)
		}
		qemu.Kill()
	})
}
