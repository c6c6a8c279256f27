package device

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestAttentionIsReportedOnceAndNotToInquiryOrReportLUNs(t *testing.T) {
	r := connect(t, newRig(t, pi.None, 512).server, "b")
	for _, c := range []scsi.CDB{scsi.Inquiry(36), scsi.ReportLUNs(16)} {
		r.in(c, 36)
		r.wantGood()
	}
	r.wantAttention(scsi.CodeReset)
	r.wantReady()
}

func TestRequestSenseTakesTheAttention(t *testing.T) {
	r := connect(t, newRig(t, pi.None, 512).server, "b")
	r.wantBytes(cdb("03 01 00 00 ff"), "72 06 2900 00000000")
	r.wantBytes(cdb("03 00 00 00 ff"), "70 00 00 00000000 0a 00000000 0000 00000000")
	r.wantReady()
}

func TestReconnectIsNoRestart(t *testing.T) {
	r := newRig(t, pi.None, 512)
	r.wantReady()
	r.Close()
	connect(t, r.server, "a").wantAttention(scsi.CodeNexusLoss)
	connect(t, r.server, "b").wantAttention(scsi.CodeReset)
}

func TestPowerLossIsReportedUntilACommandShowsThatItWasHeard(t *testing.T) {
	dir := memoryDir(t)
	check(t, openUnit(t, dir, pi.None, 512, 8).Close())
	check(t, os.WriteFile(filepath.Join(dir, "disk.img.serving"), []byte(`{"boot": "another", "open": true}`), 0o600))
	s, err := New([]*store.LUN{openUnit(t, dir, pi.None, 512, 8)})
	check(t, err)
	var r *rig
	for range 2 {
		r = connect(t, s, "a")
		r.wantAttention(scsi.CodePowerOn)
	}
	r.wantReady()
	connect(t, s, "a").wantAttention(scsi.CodeNexusLoss)
}

func TestInitiatorsCannotGrowTheServerWithoutBound(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for i := range maxKnown + 10 {
		r.Close()
		r.Nexus = r.server.Connect(strconv.Itoa(i), "")
		r.wantAttention(scsi.CodeReset)
		r.wantReady()
	}
	if known, live := len(r.server.knowsUs), len(r.server.nexuses); known != maxKnown || live != 1 {
		t.Errorf("%d ports known, %d nexuses", known, live)
	}
}

func TestResetTellsEveryNexusAboutThatUnitOnly(t *testing.T) {
	a := serve(t, openUnit(t, memoryDir(t), pi.None, 512, 8), openUnit(t, memoryDir(t), pi.None, 512, 8))
	b := connect(t, a.server, "b")
	a.ResetLUN(0)
	a.wantAttention(scsi.CodeLUNReset)
	b.wantAttention(scsi.CodeReset)
	b.wantAttention(scsi.CodeLUNReset)
	a.lun = 1 << 48
	a.wantAttention(scsi.CodeReset)
	a.wantReady()
}

func TestClearingTheTaskSetRaisesNoAttention(t *testing.T) {
	r := newRig(t, pi.None, 512)
	r.ClearTaskSet(0)
	r.wantReady()
}

var fences = map[string]func(*rig){
	"reset": func(r *rig) { r.ResetLUN(0) },
	"clear": func(r *rig) { r.ClearTaskSet(0) },
	"close": func(r *rig) { r.Close() },
}

func TestWritePreparedBeforeAFenceNeverLands(t *testing.T) {
	for name, fence := range fences {
		r := newRig(t, pi.None, 512)
		r.prepare(write(0, 1), Out, 512)
		fence(r)
		r.Execute(&r.c)
		if got, _ := r.stored(0, 1); r.c.Status != scsi.StatusTaskAborted || !bytes.Equal(got, make([]byte, 512)) {
			t.Errorf("after %s: %v, block starts % x", name, r.c.Status, got[:4])
		}
	}
}

func TestFenceWaitsForACommandThatIsExecuting(t *testing.T) {
	for name, fence := range fences {
		r := newRig(t, pi.None, 512)
		fenced := make(chan struct{})
		probe := &Command{CDB: scsi.SynchronizeCache()}
		r.prepare(write(0, 1), Out, 512)
		r.c.run = func(*Command, bool) bool {
			go func() {
				fence(r)
				close(fenced)
			}()
			// TryExecute declines from the moment that the fence waits.
			for r.Prepare(probe) || r.TryExecute(probe) {
				select {
				case <-fenced:
					t.Errorf("%s returned during file I/O", name)
					return true
				default:
				}
			}
			return true
		}
		r.Execute(&r.c)
		<-fenced
	}
}

func TestCopyOfALUNIsNotServedBesideIt(t *testing.T) {
	first, dir := openUnit(t, memoryDir(t), pi.None, 512, 8), memoryDir(t)
	check(t, os.CopyFS(dir, os.DirFS(strings.TrimSuffix(first.Path(), "disk.img"))))
	_, err := New([]*store.LUN{first, openUnit(t, dir, pi.None, 512, 8)})
	if err == nil || !strings.Contains(err.Error(), "same identifier") {
		t.Errorf("got %v", err)
	}
}

func TestPowerLossIsNotReportedAgainAfterARestart(t *testing.T) {
	disk := simdisk.New(1, 512)
	start := func() (*Server, *store.LUN) {
		u, err := store.Open("disk.img", store.Options{FS: disk.Process(), Size: 4096})
		check(t, err)
		t.Cleanup(func() { u.Close() })
		s, err := New([]*store.LUN{u})
		check(t, err)
		return s, u
	}
	start()
	disk.PowerLoss()
	s, u := start()
	r := connect(t, s, "a")
	r.wantAttention(scsi.CodePowerOn)
	r.wantReady()
	check(t, u.Write(0, make([]byte, 512), make([]byte, 8)))
	disk.Kill()
	s, _ = start()
	connect(t, s, "a").wantAttention(scsi.CodeReset)
	connect(t, s, "away until now").wantAttention(scsi.CodePowerOn)
}
