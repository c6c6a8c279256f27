package target

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	targetName = "iqn.2026-01.test:target"
	blockSize  = 512
	lunSize    = 32 << 20
)

// setup is how a test's target differs from the usual.
type setup struct {
	piType pi.Type
	lessen func(*verbs.Caps)
	noSpy  bool
	chap   chap.File
	adjust func(*Target)
	under  *simdisk.Disk // LUN 0
}

// rig is a target with two LUNs.
type rig struct {
	*Target
	t     testing.TB
	image string // of LUN 0
	luns  []*store.LUN
	spy   *spy
	disk  *disk

	mu    sync.Mutex
	lines []string
}

func newRig(t testing.TB, s setup) *rig {
	t.Helper()
	r := &rig{
		t: t, image: filepath.Join(t.TempDir(), "disk.img"),
		spy: &spy{Provider: iwarp.Provider{}, lessen: s.lessen}, disk: &disk{entered: make(chan struct{}, 1024)},
	}
	cfg := Config{Name: targetName, Provider: r.spy, Listen: "127.0.0.1:0", TCPListen: "127.0.0.1:0", CHAP: s.chap, Logf: r.logf}
	if s.noSpy {
		cfg.Provider = iwarp.Provider{}
	}
	for _, path := range []string{r.image, r.image + "1"} {
		o := store.Options{Size: lunSize, BlockSize: blockSize, PIType: &s.piType}
		if s.under != nil && path == r.image {
			o.FS = s.under.Process()
		}
		lun, err := store.Open(path, o)
		check(t, err)
		t.Cleanup(func() { check(t, lun.Close()) })
		cfg.LUNs = append(cfg.LUNs, lun)
	}
	r.luns = cfg.LUNs
	var err error
	r.Target, err = newTarget(cfg)
	check(t, err)
	r.connect = func(port, user string) session.Nexus { return diskNexus{r.units.Connect(port, user), r.disk} }
	r.logoutGrace = time.Hour // no test may depend on its end
	if s.adjust != nil {
		s.adjust(r.Target)
	}
	check(t, r.start(cfg))
	t.Cleanup(func() {
		check(t, r.Close())
		if r.logged("on loan") || len(r.ports.sessions) > 0 || len(r.roster.members) > 0 {
			t.Errorf("a buffer or a session was left behind")
		}
		if t.Failed() {
			t.Logf("the target's log:\n%s", strings.Join(r.lines, "\n"))
		}
	})
	return r
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) logf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, fmt.Sprintf(format, args...))
}

func (r *rig) logged(part string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(strings.Join(r.lines, "\n"), part)
}

func (r *rig) expectLog(part string) {
	r.t.Helper()
	eventually(r.t, "the log to have "+part, func() bool { return r.logged(part) })
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) dial() *peer { return dial(r.t, r.Addr(), likeKernel) }

// session returns an initiator that is logged in and past the unit attentions.
func (r *rig) session(pairs ...string) *peer { return r.ready(r.dial(), pairs...) }

// other is session for a second initiator port.
func (r *rig) other() *peer {
	p := r.dial()
	p.isid++
	return r.ready(p)
}

func (r *rig) ready(p *peer, pairs ...string) *peer {
	p.login(pairs...)
	for lun := range byte(2) {
		c := p.testUnitReady()
		c.bhs[9] = lun
		p.run(c)
	}
	return p
}

// stored returns bytes of LUN 0's image.
func (r *rig) stored(lba, n int) []byte {
	f, err := os.Open(r.image)
	check(r.t, err)
	defer f.Close()
	b := make([]byte, n)
	_, err = f.ReadAt(b, int64(lba)*blockSize)
	check(r.t, err)
	return b
}

func (r *rig) expectStored(lba int, want []byte) {
	r.t.Helper()
	if !bytes.Equal(r.stored(lba, len(want)), want) {
		r.t.Errorf("the image has other data at LBA %d", lba)
	}
}

func (r *rig) expectUnwritten(lba, n int) {
	r.t.Helper()
	r.expectStored(lba, make([]byte, n))
}

func pattern(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// protected interleaves data with type 1 tuples.
func protected(data []byte, lba int) []byte {
	var wire []byte
	for ; len(data) > 0; data, lba = data[blockSize:], lba+1 {
		wire = be.AppendUint16(append(wire, data[:blockSize]...), pi.Guard(data[:blockSize]))
		wire = be.AppendUint32(append(wire, 0, 0), uint32(lba))
	}
	return wire
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %#v, want %#v", what, got, want)
	}
}
