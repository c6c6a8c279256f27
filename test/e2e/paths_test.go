package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func awaitPaths(t *testing.T, a *harness.Attachment, want string) {
	t.Helper()
	harness.Await(t, "the paths to be "+want, func() bool {
		var states []string
		for _, p := range a.Status().Paths {
			states = append(states, p.State)
		}
		return strings.Join(states, " ") == want
	})
}

const otherTarget, pathSecret = "iqn.2026-01.test:controller-b", "the-second-path-secret"

// startTwoControllers serves one volume as LUN 1 of one target and LUN 3 of another, which wants
// CHAP. It has one NAA, and a serial number for each.
func startTwoControllers(t *testing.T) *tgttest.Target {
	file := tgttest.Disk(t, busySize)
	tgt := tgttest.Start(t, file)
	tgt.Admin("new", "target", "--tid", "2", "--targetname", otherTarget)
	tgt.Admin("new", "logicalunit", "--tid", "2", "--lun", "3", "--backing-store", file)
	tgt.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "scsi_id=1234abcd,scsi_sn=A")
	tgt.Admin("update", "logicalunit", "--tid", "2", "--lun", "3", "--params", "scsi_id=1234abcd,scsi_sn=B")
	tgt.Admin("new", "account", "--user", "bob", "--password", pathSecret)
	tgt.Admin("bind", "account", "--tid", "2", "--user", "bob")
	tgt.Admin("bind", "target", "--tid", "2", "--initiator-address", "127.0.0.1")
	return tgt
}

func TestAVolumeWithATargetForEachControllerFailsOverAndKeepsItsSecret(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), startTwoControllers(t)
	network := relay.Start(t, tgt.Addr)
	first := strings.Replace(tgt.URL(1), tgt.Addr, network.Addr(), 1)
	a := r.LoginSocket(first, "--portal", fmt.Sprintf("iscsi://bob%%%s@%s,-1/%s/3", pathSecret, tgt.Addr, otherTarget), "--persist")
	data := harness.Random(1, 4096)
	disk := a.Open()
	disk.Write(0, data)
	network.SetBroken(true)
	network.Cut()
	disk.Expect(0, data)
	disk.Close()

	// From here on, each login needs the secret, and meets the other serial number.
	r.Must("restart", a.Device)
	awaitPaths(t, a, "down active")
	shown := r.Must("list").Stdout + r.Must("list", "--json").Stdout + r.Must("inspect", a.Device).Stdout
	files, _ := filepath.Glob(filepath.Join(r.RuntimeDir(), "*"))
	for _, file := range append(append(files, sessionFiles(r)...), fmt.Sprintf("/proc/%d/cmdline", a.PID)) {
		text, _ := os.ReadFile(file) // a socket has none
		shown += string(text)
	}
	if strings.Contains(shown, pathSecret) || !strings.Contains(shown, otherTarget+"/3") {
		t.Errorf("want the path without its secret:\n%s", shown)
	}
	r.Refused(15, "the CHAP credentials of --portal", "login", first, "--nbd-socket", a.Device, "--portal", "iscsi://"+tgt.Addr+"/"+otherTarget+"/3")
	a.Kill()
	a.TakeOver(a.Device)
	a.Logout("--keep")
	r.Must("restore")
	a.Open().Expect(0, data)
	a.Logout()
}

func TestOldWritesAreFencedUnderAnotherTargetName(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), startTwoControllers(t)
	if oldWritesLand(t, r, tgt.URL(1), rebooted, func(string) *harness.Attachment {
		return r.LoginSocket(fmt.Sprintf("iscsi://bob%%%s@%s/%s/3", pathSecret, tgt.Addr, otherTarget))
	}) {
		t.Error("old writes landed on flushed ones")
	}
}

// watchSources forwards connections to a portal, and tells which addresses they came from.
func watchSources(t *testing.T, portal string) (addr string, sources *sync.Map) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	sources = new(sync.Map)
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			sources.Store(near.RemoteAddr().(*net.TCPAddr).IP.String(), true)
			far, err := net.Dial("tcp", portal)
			if err != nil {
				near.Close()
				continue
			}
			go func() { _, _ = io.Copy(far, near); far.Close() }()
			go func() { _, _ = io.Copy(near, far); near.Close() }()
		}
	}()
	return l.Addr().String(), sources
}

func TestEachPathLeavesByItsBind(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busySize, "--tcp-listen", "127.0.0.1:0")
	for _, url := range []string{target.URL, target.TCPURL()} {
		direct := strings.Split(url, "/")[2]
		portal, sources := watchSources(t, direct)
		url = strings.Replace(url, direct, portal, 1)
		r.Refused(4, "no interface has that address", "discover", strings.Split(url, "/")[0]+"//"+portal+"?bind=192.0.2.1")
		a := r.LoginSocket(url+"?bind=127.0.0.2", "--portal", portal+"?bind=127.0.0.3", "--portal", portal+"?bind=missing0", "--path-policy", "spread")
		awaitPaths(t, a, "active active down")
		if list := r.Must("list").Stdout; !strings.Contains(list, "cannot bind to missing0: there is no such interface") {
			t.Errorf("the list is\n%s", list)
		}
		r.Must("logout", url)
		a.End(0) // which only waits
		var seen []string
		for _, source := range []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"} {
			if _, ok := sources.Load(source); ok {
				seen = append(seen, source)
			}
		}
		if fmt.Sprint(seen) != "[127.0.0.2 127.0.0.3]" {
			t.Errorf("%s: the connections came from %v", url, seen)
		}
	}
}

func TestSpreadRidesOutTheLossOfAPath(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, busySize)
	network := relay.Start(t, target.Portal())
	a := r.LoginSocket(target.Via(network.Addr()), "--portal", target.Portal(), "--path-policy", "spread")
	awaitPaths(t, a, "active active")
	disk := a.Open()
	data := harness.Random(1, 256<<10)
	network.Hold()
	stop := writeUntilHeld(t, a, network, data)
	network.SetBroken(true)
	network.Cut()
	must(t, stop())
	disk.Expect(0, data)
	awaitPaths(t, a, "down active")
	a.AwaitLog("msg=reconnected", `active="`+target.Portal()+`"`)

	// The second path's sessions have ISIDs of their own.
	var listed []struct{ ISID string }
	r.JSON(&listed, "list")
	isid, err := strconv.ParseUint(listed[0].ISID, 16, 48)
	must(t, err)
	r.Refused(28, "would end a session", "login", target.URL, "--nbd-socket", r.Path("other.sock"), "--isid", fmt.Sprintf("%012x", isid^16))
}

func TestALoginNamesThePathsThatItCannotUse(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target, other := r.StartTarget(harness.DefaultFormat, 1<<20), r.StartTarget(harness.DefaultFormat, 1<<20)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	a := r.LoginSocket(target.URL, "--portal", other.URL, "--portal", target.Portal()+"?bind=missing0", "--portal", silent.Addr().String())
	awaitPaths(t, a, "active foreign down down")
	notes := r.Must("login", a.Device).Stderr // on a loaded machine, the first may have come too soon
	for _, want := range []string{" is foreign: this is not the volume", "?bind=missing0 is down: ", "through " + silent.Addr().String()} {
		if !strings.Contains(notes, want) || strings.Count(a.Notes, "the path of ") != 3 {
			t.Errorf("want three paths and %q in:\n%s%s", want, a.Notes, notes)
		}
	}
	a.AwaitLog("level=warning", "state=foreign")
	a.AwaitLog("state=ready", "access=active/optimized")
	if report := r.Run("doctor").Stdout; !strings.Contains(report, " is foreign: ") || !strings.Contains(report, " discover iser://"+other.Portal()) {
		t.Errorf("doctor says:\n%s", report)
	}
}

func TestLeavingAPathThatWorksIsNoErrorInTheLog(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginSocket(target.URL, "--portal", target.Portal()+"?bind=127.0.0.2", "--path-policy", "spread")
	a.AwaitLog("joins")
	r.Must("reservation", "register", a.Device, "--key", "a1")
	r.Must("reservation", "reserve", a.Device, "--key", "a1")
	a.AwaitLog("level=info", "leaves", "reservation")
}

// writeUntilHeld writes data at 0, in many requests at once, until a relay keeps some back. stop waits for them.
func writeUntilHeld(t *testing.T, a *harness.Attachment, network *relay.Relay, data []byte) (stop func() error) {
	const workers = 32
	client, size := a.Client(), len(data)/workers
	load := harness.StartLoad(t, workers, func(worker, _ int) error {
		_, err := client.WriteAt(data[worker*size:][:size], int64(worker*size))
		return err
	})
	harness.Await(t, "a write to reach the relay", func() bool { return network.Held() > 0 })
	return func() error {
		_, err := load.Stop()
		return err
	}
}

func TestOldWritesOnTheSecondPathOfASpreadAreFenced(t *testing.T) {
	t.Parallel()
	for _, takeover := range []bool{true, false} {
		r := harness.New(t)
		url := r.StartTarget(harness.DefaultFormat, busySize, "--tcp-listen", "127.0.0.1:0").TCPURL()
		network := relay.Start(t, strings.Split(url, "/")[2])
		a := r.LoginSocket(url, "--portal", network.Addr(), "--path-policy", "spread")
		awaitPaths(t, a, "active active")
		network.Hold()
		stop := writeUntilHeld(t, a, network, harness.Random(1, 256<<10))
		harness.Await(t, "a whole write to be held", func() bool { return network.Held() > 9<<10 })
		if takeover {
			a.Kill()
			_ = stop()
			a.TakeOver(a.Device)
		} else {
			rebooted(t, r, a)
			_ = stop()
			a = r.LoginSocket(url)
		}
		data, disk := harness.Random(2, 256<<10), a.Open()
		disk.Write(0, data)
		network.Release()
		disk.Expect(0, data)
	}
}
