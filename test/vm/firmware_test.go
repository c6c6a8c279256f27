package vm

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

var sharedMemory = []string{"-object", "memory-backend-memfd,id=mem,size=64M,share=on", "-machine", "memory-backend=mem"}

// firmware runs the QEMU of that kernel's guest with nothing to boot. disk is a line of LAB_VHOST.
func firmware(kernel, disk string, args ...string) *exec.Cmd {
	socket, device, _ := strings.Cut(disk, ",")
	args = append([]string{"qemu-system-x86_64", "-m", "64", "-display", "none", "-nodefaults",
		"-chardev", "socket,id=disk,path=" + socket, "-device", device + ",chardev=disk"}, args...)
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
			for device, s := range map[string]site{protectedDisk: newSite(t, harness.DefaultFormat), blkDisk: newBlkSite(t, 512).site} {
				qemu := harness.Start(t, firmware(kernel, s.Device+device, memory...))
				s.AwaitLog("level=warning", "shared;", "memory-backend-memfd,id=mem,size=SIZE,share=on")
				qemu.Kill()
			}
		}
	})
}

// The firmware reads the first block, finds nothing to boot, and resets the machine.
func TestHeavyFirmwareFindsTheDiskAfterEachReboot(t *testing.T) {
	forEachQEMU(t, func(t *testing.T, kernel string) {
		s := newSite(t, harness.DefaultFormat)
		qemu := harness.Start(t, firmware(kernel, s.Device+protectedDisk, append(sharedMemory, "-boot", "order=c,reboot-timeout=0")...))
		qemu.Await("three boots", func() bool { return count(s.rig, s.Attachment).Reads >= 3 })
		log, err := os.ReadFile(s.LogFile)
		if must(t, err); strings.Contains(string(log), "level=warning") || piFrom(s.rig) != "application" {
			t.Errorf("PI starts in %q, and the log has:\n%s", piFrom(s.rig), log)
		}
		qemu.Kill()

		blk := newBlkSite(t, 512) // SeaBIOS takes no other
		qemu = harness.Start(t, firmware(kernel, blk.Device+blkDisk, append(sharedMemory, "-boot", "order=c,reboot-timeout=0")...))
		qemu.Await("three boots from virtio-blk", func() bool { return count(blk.rig, blk.Attachment).Reads >= 3 })
		blk.expectNoWarning(t)
		qemu.Kill()
	})
}
