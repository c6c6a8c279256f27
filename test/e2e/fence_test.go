package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

// ending is a way for an attachment to end while the network holds its writes.
type ending func(t *testing.T, r *harness.Rig, a *harness.Attachment)

func killed(_ *testing.T, _ *harness.Rig, a *harness.Attachment) { a.Kill() }

func killedAndLoggedOut(_ *testing.T, _ *harness.Rig, a *harness.Attachment) {
	a.Kill()
	a.Logout()
}

func rebooted(t *testing.T, r *harness.Rig, a *harness.Attachment) {
	a.Kill()
	must(t, os.RemoveAll(r.RuntimeDir()))
	must(t, os.Remove(a.Device))
}

const oldName = "iqn.2026-01.test:host"

// oldWritesLand holds back writes on four queues, ends their attachment, writes and flushes
// through the next, and then lets the old writes go.
func oldWritesLand(t *testing.T, r *harness.Rig, url string, end ending, next func(held string) *harness.Attachment) bool {
	const writes, size = 32, 8 << 10
	portal := strings.Split(url, "/")[2]
	network := relay.Start(t, portal)
	held := strings.Replace(url, portal, network.Addr(), 1)
	a := r.LoginSocket(held, "--queues", "4", "--initiator-name", oldName)
	client, old := a.Client(), harness.Random(1, size)
	network.Hold()
	var writing sync.WaitGroup
	for i := range writes {
		writing.Go(func() { _, _ = client.WriteAt(old, int64(i*size)) })
	}
	harness.Await(t, "the writes to reach the relay", func() bool { return network.Held() > writes*size })
	end(t, r, a)
	writing.Wait()

	b := next(held)
	data, fresh := harness.Random(2, writes*size), b.Client()
	b.Open().Write(0, data)
	must(t, fresh.Flush())
	network.Release()
	got, err := b.Open().TryRead(0, len(data))
	must(t, err)
	fresh.Close()
	b.Logout()
	return string(got) != string(data)
}

func TestOldWritesAreFencedHoweverTheirAttachmentEnded(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		end    ending
		direct bool // the next login names another portal
		args   []string
	}{
		{name: "killed", end: killed},
		{name: "killed and logged out", end: killedAndLoggedOut, args: []string{"--queues", "2"}},
		{name: "rebooted", end: rebooted},
		{name: "forced out", end: func(_ *testing.T, _ *harness.Rig, a *harness.Attachment) { a.Logout("--force") }},
		{name: "another ISID", end: killed, args: []string{"--isid", "80a1b2c30000", "--queues", "4"}},
		{name: "another name", end: killed, args: []string{"--initiator-name", "iqn.2026-01.test:other", "--queues", "4"}},
		{name: "a name in another case", end: killedAndLoggedOut, args: []string{"--initiator-name", strings.ToUpper(oldName), "--queues", "2"}},
		{name: "another portal", end: killedAndLoggedOut, direct: true},
		{name: "a damaged session file", end: func(t *testing.T, r *harness.Rig, a *harness.Attachment) {
			rebooted(t, r, a)
			must(t, os.Truncate(sessionFiles(r)[0], 10))
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			url := r.StartTarget(harness.DefaultFormat, busySize, "--tcp-listen", "127.0.0.1:0").TCPURL()
			if oldWritesLand(t, r, url, tc.end, func(held string) *harness.Attachment {
				if tc.direct {
					held = url
				}
				return r.LoginSocket(held, append([]string{"--initiator-name", oldName}, tc.args...)...)
			}) {
				t.Error("old writes landed on flushed ones")
			}
			if left := sessionFiles(r); left != nil {
				t.Errorf("a clean logout left %v", left)
			}
		})
	}
}

func TestOldInlineWritesAreFencedByALoginWithOtherOptions(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	url := r.StartTarget(harness.DefaultFormat, busySize).URL
	if oldWritesLand(t, r, url, killedAndLoggedOut, func(string) *harness.Attachment {
		return r.LoginSocket(url, "--initiator-name", "iqn.2026-01.test:other", "--isid", "80a1b2c30000")
	}) {
		t.Error("old writes landed on flushed ones")
	}
}

func sessionFiles(r *harness.Rig) []string {
	files, _ := filepath.Glob(filepath.Join(r.StateDir(), "*"))
	return files
}

func TestOldWritesAreFencedWithoutAStateFolder(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	must(t, os.WriteFile(r.StateDir(), nil, 0o600))
	url := r.StartTarget(harness.DefaultFormat, busySize, "--tcp-listen", "127.0.0.1:0").TCPURL()
	if oldWritesLand(t, r, url, func(t *testing.T, r *harness.Rig, a *harness.Attachment) {
		wipe(t, r)
		harness.Await(t, "the files to be back", func() bool { return len(r.List()) == 1 && r.List()[0].Device == a.Device })
		killedAndLoggedOut(t, r, a)
	}, func(held string) *harness.Attachment { return r.LoginSocket(held) }) {
		t.Error("old writes landed on flushed ones")
	}
}

func TestTakeoverFencesWhatAnotherURLHasLeftSince(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	url := r.StartTarget(harness.DefaultFormat, busySize, "--tcp-listen", "127.0.0.1:0").TCPURL()
	first := r.LoginSocket(url)
	first.Kill()
	if oldWritesLand(t, r, url, killedAndLoggedOut, func(string) *harness.Attachment {
		first.TakeOver(url, "--nbd-socket", first.Device)
		return first
	}) {
		t.Error("old writes landed on flushed ones")
	}
}

func TestLoginToATwinServerDoesNotCostTheFence(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	tgt, twin := tgttest.Start(t, tgttest.Disk(t, busySize)), tgttest.Start(t, tgttest.Disk(t, busySize))
	if oldWritesLand(t, r, tgt.URL(1), killedAndLoggedOut, func(held string) *harness.Attachment {
		r.LoginSocket(twin.URL(1)).Logout()
		return r.LoginSocket(held)
	}) {
		t.Error("old writes landed on flushed ones")
	}
}

// slowDisk makes a write of data that begins with "slow" take a second, and marks its start and its end with files.
const slowDisk = `#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pwrite64(int fd, const void *data, size_t n, off64_t off) {
	int mark = n >= 4 && !memcmp(data, "slow", 4) ? open(getenv("STARTED"), O_CREAT | O_EXCL, 0600) : -1;
	if (mark >= 0) sleep(1);
	ssize_t done = syscall(SYS_pwrite64, fd, data, n, off);
	if (mark >= 0) creat(getenv("ENDED"), 0600);
	return done;
}`

func TestWriteThatTGTHasHandedToItsDiskEndsBeforeANewerOne(t *testing.T) {
	t.Parallel()
	harness.Need(t, "gcc")
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/slow.c", []byte(slowDisk), 0o600))
	harness.Tool(t, "gcc", "-shared", "-fPIC", "-o", dir+"/slow.so", dir+"/slow.c")
	for _, kill := range []bool{false, true} {
		r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, busySize))
		started, ended := r.Path("started"), r.Path("ended")
		await := func(mark string) {
			harness.Await(t, "the slow write", func() bool { return syscall.Access(mark, 0) == nil })
		}
		tgt.Kill()
		tgt.Env = []string{"LD_PRELOAD=" + dir + "/slow.so", "STARTED=" + started, "ENDED=" + ended}
		tgt.Revive()
		network := relay.Start(t, tgt.Addr)
		url := strings.Replace(tgt.URL(1), tgt.Addr, network.Addr(), 1)
		a := r.LoginSocket(url)
		var old sync.WaitGroup
		client := a.Client()
		old.Go(func() { _, _ = client.WriteAt([]byte(strings.Repeat("slow", 128)), 0) })
		if await(started); kill {
			a.Kill()
			a = r.LoginSocket(url, "--queues", "2")
		} else {
			network.Cut()
		}
		old.Wait()
		disk := a.Open()
		disk.Write(0, harness.Random(1, 512))
		await(ended)
		disk.Expect(0, harness.Random(1, 512))
	}
}

// Its second half is the control: without the session file, the same writes do land.
func TestOldWritesAreFencedOnTGT(t *testing.T) {
	t.Parallel()
	for _, forget := range []bool{false, true} {
		r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, busySize))
		if landed := oldWritesLand(t, r, tgt.URL(1), rebooted, func(held string) *harness.Attachment {
			if forget {
				must(t, os.RemoveAll(r.StateDir()))
			}
			return r.LoginSocket(held, "--initiator-name", oldName)
		}); landed != forget {
			t.Errorf("with the session file removed %v, old writes landed %v", forget, landed)
		}
	}
}

func TestTwoMachinesWithOneISIDAreToldTheWayOut(t *testing.T) {
	t.Parallel()
	one, other := harness.New(t), harness.New(t)
	target := one.StartTarget(harness.DefaultFormat, busySize)
	a := one.LoginSocket(target.URL)
	var listed []struct{ ISID string }
	one.JSON(&listed, "list")

	socket := other.Path("nbd.sock")
	harness.Await(t, "the second login to get through", func() bool {
		result := other.Run("login", target.URL, "--nbd-socket", socket, "--isid", listed[0].ISID)
		if result.Code != 0 && !strings.Contains(result.Stderr, "--isid") {
			t.Errorf("its failure does not name the way out: %s", result.Stderr)
		}
		return result.Code == 0
	})
	a.AwaitLog("--isid", listed[0].ISID)
	other.Must("logout", "--force", socket)

	b := other.LoginSocket(target.URL, "--isid", "0x80A1B2C30000")
	a.Open().Write(0, harness.Random(1, 512))
	before := a.Reconnects()
	b.Open().Expect(0, harness.Random(1, 512))
	if a.Reconnects() != before || b.Reconnects() != 0 {
		t.Error("they still end each other's sessions")
	}
}

func TestServersWithOneIdentityAndTwoSizesAreNotOneDisk(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	small, large := tgttest.Start(t, tgttest.Disk(t, 16<<20)), tgttest.Start(t, tgttest.Disk(t, 32<<20))
	a := r.LoginSocket(small.URL(1), "--portal", strings.Split(large.URL(1), "/")[2], "--recovery-timeout", "1s")
	harness.Await(t, "the second path to be foreign", func() bool { return strings.HasSuffix(fmt.Sprint(a.Status().Paths), "foreign}]") })
	if again := r.Must("login", small.URL(1), "--portal", large.Addr, "--recovery-timeout", "1s", "--nbd-socket", a.Device); !strings.Contains(again.Stderr, "scsi_id") {
		t.Errorf("login did not warn of the identity: %s", again.Stderr)
	}
	small.Kill()
	a.Open().ExpectError(syscall.EIO, 0, 512)
	a.Logout("--force")
}

func TestLogoutOfADeadProcessReportsItsLostWrites(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	url := r.StartTarget(harness.DefaultFormat, busySize).URL
	for flag, code := range map[string]int{"--force=false": 4, "--force": 0} {
		a := r.LoginSocket(url)
		a.KillAfterALoss()
		if got := r.Run("logout", flag, a.Device); got.Code != code || !strings.Contains(got.Stderr, "lost writes") || len(r.List()) > 0 {
			t.Errorf("%s: it exited %d: %s", flag, got.Code, got.Stderr)
		}
	}
}

func TestLostWritesFollowTheVolumeWhateverTheOptions(t *testing.T) {
	t.Parallel()
	for _, sameVolume := range []bool{true, false} {
		r := harness.New(t)
		target := r.StartLastingTarget(harness.DefaultFormat, busySize)
		a := r.LoginSocket(target.URL)
		a.KillAfterALoss()
		if !sameVolume {
			target.Stop()
			r.StartTarget(target.Format, busySize, "--listen", target.Portal())
		}
		if r.Run("login", target.URL+"?force_usn=wrong", "--nbd-socket", a.Device).Code == 0 {
			t.Fatal("the login that was to fail did not")
		}
		b := r.LoginSocket(target.URL, "--queues", "2")
		client := b.Client()
		if first, second := client.Flush(), client.Flush(); (first != nil) != sameVolume || second != nil {
			t.Errorf("same volume %v: the flushes did not tell the truth", sameVolume)
		}
		b.Logout()
	}
}
