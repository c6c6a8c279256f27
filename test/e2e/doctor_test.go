package e2e

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

func TestDoctorOnlyAsksAndReads(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	r.LoginSocket(target.URL).Open().Write(0, harness.Random(1, 512))

	var mu sync.Mutex
	var opcodes []byte
	wire := proxy.Start(t, target.Portal())
	wire.SetHook(func(f *proxy.Frame) {
		const pduAt, scsiCommand, cdbAt = 18 + 28, 0x01, 32 // after the DDP and iSER headers
		if f.Dir == proxy.ToTarget && len(f.ULPDU) >= pduAt+48 && f.ULPDU[pduAt]&0x3f == scsiCommand {
			mu.Lock()
			defer mu.Unlock()
			opcodes = append(opcodes, f.ULPDU[pduAt+cdbAt])
		}
	})
	r.Doctor(0, target.Via(wire.Addr())).Expect("read", "ok", "its tuple is right")

	mu.Lock()
	defer mu.Unlock()
	slices.Sort(opcodes)
	// TEST UNIT READY, INQUIRY, MODE SENSE, READ, READ CAPACITY and REPORT LUNS.
	if got := slices.Compact(opcodes); !bytes.Equal(got, []byte{0x00, 0x12, 0x1a, 0x88, 0x9e, 0xa0}) {
		t.Errorf("the target got the commands %x", got)
	}
}

func TestDoctorNamesADamagedBlock(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	r.LoginSocket(target.URL).Open().Write(0, harness.Random(1, 512))
	block := target.Stored(0)
	block[7] ^= 1
	target.Store(0, block)
	if fix := r.Doctor(1, target.URL).Expect("read", "failed", "wrong guard"); !strings.HasSuffix(fix, " scrub "+target.URL) {
		t.Errorf("the fix is %q", fix)
	}
}

// startTampered returns the URL of a new target behind a proxy with that hook.
func startTampered(t *testing.T, hook func(*proxy.Frame)) (r *harness.Rig, url string) {
	t.Helper()
	r = harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	wire := proxy.Start(t, target.Portal())
	wire.SetHook(hook)
	return r, target.Via(wire.Addr())
}

// cdbIn returns the CDB in f, or nil if that is no SCSI Command.
func cdbIn(f *proxy.Frame) []byte {
	const pduAt, cdbAt = 18 + 28, 18 + 28 + 32 // behind the DDP and iSER headers
	if f.Dir != proxy.ToTarget || len(f.ULPDU) < cdbAt+16 || f.ULPDU[pduAt] != 0x01 {
		return nil
	}
	return f.ULPDU[cdbAt:]
}

func TestDoctorTellsPIThatItCannotUseFromALUNThatIsBroken(t *testing.T) {
	t.Parallel()
	r, url := startTampered(t, func(f *proxy.Frame) {
		// The data of READ CAPACITY(16): the last LBA, the block size and PROT_EN, and then P_I_EXPONENT.
		capacity := []byte{6: 0x07, 0xff, 10: 0x02, 12: 0x01}
		if i := bytes.Index(f.ULPDU, capacity); f.Dir == proxy.ToInitiator && i >= 0 {
			f.ULPDU[i+len(capacity)] |= 0x10
		}
	})
	d := r.Doctor(5, url)
	d.Expect("lun", "ok", "1MiB")
	if fix := d.Expect("pi", "failed", "2 tuples in each block"); !strings.HasSuffix(fix, " --pi=off") {
		t.Errorf("the fix is %q", fix)
	}
	r.Doctor(0, url, "--pi=off").Expect("read", "ok", "arrived")
}

func TestLoginAndDoctorAdviseOnPIThatIsClaimedButRefused(t *testing.T) {
	t.Parallel()
	r, url := startTampered(t, func(f *proxy.Frame) {
		if cdb := cdbIn(f); cdb != nil && (cdb[0] == 0x88 || cdb[0] == 0x28) && cdb[1]>>5 != 0 {
			cdb[1] |= 0xe0 // a reserved RDPROTECT, which gets 05/24/00
		}
	})
	if got := r.Start("login", url, "--nbd-socket", r.Path("nbd.sock")).Wait(); got.Code != 19 || !strings.Contains(got.Stderr, "--pi off") {
		t.Errorf("login gave %+v", got)
	}
	if fix := r.Doctor(19, url).Expect("read", "failed", "does not deliver it"); !strings.HasSuffix(fix, " --pi=off") {
		t.Errorf("the fix is %q", fix)
	}
}

func TestDoctorAdvisesOnAPortInStandby(t *testing.T) {
	t.Parallel()
	r, url := startTampered(t, func(f *proxy.Frame) {
		// READ CAPACITY becomes an unknown command, and the refusal that of a port in standby.
		if cdb := cdbIn(f); cdb != nil && cdb[0] == 0x9e {
			cdb[0] = 0xff
		} else if i := bytes.Index(f.ULPDU, []byte{0x70, 2: 0x05, 7: 0x0a, 12: 0x20, 0x00}); f.Dir == proxy.ToInitiator && i >= 0 {
			f.ULPDU[i+2], f.ULPDU[i+12], f.ULPDU[i+13] = 0x02, 0x04, 0x0b
		}
	})
	if fix := r.Doctor(5, url).Expect("lun", "failed", "on standby"); !strings.Contains(fix, " discover ") {
		t.Errorf("the fix is %q", fix)
	}
}

func TestDoctorEndsAlthoughTheTargetHoldsItsRead(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	wire := proxy.Start(t, target.Portal())
	held := make(chan struct{}, 2)
	wire.SetHook(func(f *proxy.Frame) {
		if f.Data != nil {
			held <- struct{}{}
			<-t.Context().Done()
		}
	})
	args := []string{"doctor", "--json", target.Via(wire.Addr())}
	interrupted := r.Start(args...)
	interrupted.Await("the read", func() bool { return len(held) > 0 })
	patient := r.Start(args...)
	interrupted.Interrupt()
	harness.ParseDiagnosis(t, interrupted.Wait(), 1).Expect("pi", "ok", "type 1")
	harness.ParseDiagnosis(t, patient.Wait(), 8).Expect("read", "failed", "did not answer")
}
