//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestGuestRepairGoesThroughAUblkDevice(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk", "--queues", "2")
	l := &protectedLUN{Format: harness.DefaultFormat, t: t, rig: r, url: a.Device, file: target.File, data: harness.Random(1, 1<<20)}
	l.use(a.Device, syscall.EILSEQ)
	l.disk.Write(0, l.data)
	l.repair(badData)
	a.AwaitLog(fmt.Sprint("lba=", badData), "blocks=1")
	l.expectData()
}

func TestGuestSystemdScrubsASavedDiskThatIsThenMendedFromADevice(t *testing.T) {
	s := newSystem(t)
	device := s.must("iserctl", "login", s.target.URL, "--persist")
	scrub := strings.Replace(s.unit(), "iserctl@", "iserctl-scrub@", 1)
	data, backup, disk := harness.Random(1, 64<<10), s.rig.Path("backup.img"), harness.OpenDevice(t, device)
	disk.Write(0, data)
	check(t, os.WriteFile(backup, data, 0o600))
	block := s.target.Stored(101)
	block[0] ^= 1
	s.target.Store(101, block)

	timer := strings.TrimSuffix(scrub, "service") + "timer"
	s.must("systemctl", "start", timer)
	s.expectUnit(timer, "ActiveState=active", "UnitFileState=disabled", "Unit="+scrub)
	s.must("systemctl", "stop", timer)
	s.run("systemctl", "start", scrub)
	s.expectUnit(scrub, "ExecMainStatus=1")
	if kept, _ := filepath.Glob("/var/lib/iserctl/scrubs/*.json"); len(kept) != 1 || !strings.Contains(s.must("cat", kept[0]), `"blocks_left": 1`) {
		t.Errorf("the scrub has left %q", kept)
	}
	s.must("systemctl", "reset-failed", scrub)

	// The rig has another runtime folder, as another user has.
	if r := s.rig.Run("scrub", s.target.URL, "--repair-from", backup); r.Code != 28 || !strings.Contains(r.Stderr, device) {
		t.Errorf("beside an attachment that it cannot ask: %+v", r)
	}
	if r := s.run("iserctl", "scrub", device, "--repair-from", device); r.Code != 7 || !strings.Contains(r.Stderr, "the LUN itself") {
		t.Errorf("from the LUN itself: %+v", r)
	}
	s.must("modprobe", "loop")
	loop := s.must("losetup", "--find", "--show", "--sector-size", "4096", backup)
	defer s.must("losetup", "--detach", loop)
	s.must("iserctl", "scrub", device, "--repair-from", loop)
	disk.Expect(0, data)
	disk.Close()
	s.must("iserctl", "logout", device)
	s.expectNothingAttached()
}
