package targetcmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// slowImage is on a disk that a test can freeze.
const slowImage = "/slow.img"

// rig is a running target with a configuration file, and its log.
type rig struct {
	*testing.T
	dir, config string
	slow        *simdisk.Disk
	stop        context.CancelFunc

	mu  sync.Mutex
	log strings.Builder
}

func (r *rig) Warnf(format string, args ...any)  { r.Infof(format, args...) }
func (r *rig) Errorf(format string, args ...any) { r.Infof(format, args...) }
func (r *rig) Infof(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(&r.log, format+"\n", args...)
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func entry(number int, path, size string) string {
	return fmt.Sprintf("[[lun]]\nnumber = %d\npath = %q\nsize = %q\ncreate = true\n", number, path, size)
}

func start(t *testing.T, luns ...string) *rig {
	r := &rig{T: t, dir: t.TempDir(), slow: simdisk.New(1, 512)}
	t.Setenv(rundir.Env, r.dir)
	r.config = filepath.Join(r.dir, "target.toml")
	r.write(luns...)
	o := Options{
		Config: r.config, Given: func(string) bool { return false },
		Settings: targetconfig.Settings{Name: DefaultName, Listen: "127.0.0.1:0", Provider: connect.ProviderIWARP},
		fs:       map[string]vfs.FS{slowImage: r.slow.Process()}, patience: 50 * time.Millisecond,
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- Run(ctx, o, r, func([]connect.URL) error { return nil }) }()
	r.stop = stop
	t.Cleanup(func() {
		r.slow.Heal()
		stop()
		if err := <-ended; err != nil || t.Failed() {
			t.Errorf("it ended with %v, and logged:\n%s", err, &r.log)
		}
	})
	r.await("the target", func() bool { return r.luns() != "none" })
	return r
}

func (r *rig) write(luns ...string) {
	r.check(os.WriteFile(r.config, []byte("version = 1\n"+strings.Join(luns, "")), 0o600))
}

func (r *rig) reload(luns ...string) error {
	r.write(luns...)
	return Reload(r.Context(), r.config, func(string) {})
}

// luns sums up the listing.
func (r *rig) luns() string {
	list, err := List(r.Context())
	if r.check(err); len(list) == 0 {
		return "none"
	}
	var words []string
	for _, l := range list[0].LUNs {
		words = append(words, fmt.Sprint(l.Number, " ", l.State, " ", l.Size>>10))
	}
	return strings.Join(words, ", ")
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r *rig) awaitLUNs(want string) {
	r.Helper()
	r.await(want, func() bool { return r.luns() == want })
}

func (r *rig) awaitLog(part string) {
	r.Helper()
	r.await(part, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return strings.Contains(r.log.String(), part)
	})
}

func TestAHungLUNHoldsUpNoReload(t *testing.T) {
	r := start(t, entry(0, slowImage, "64K"), entry(1, "a.img", "64K"))
	r.slow.Freeze()
	r.check(r.reload(entry(0, slowImage, "128K"), entry(1, "a.img", "128K")))
	r.awaitLog("LUN 0 waits for its files")
	r.awaitLUNs("0 serving 64, 1 serving 128")

	r.check(r.reload(entry(1, "a.img", "128K"), entry(2, "b.img", "64K")))
	r.awaitLUNs("0 removing 64, 1 serving 128, 2 serving 64")
	if err := r.reload(entry(3, slowImage, "128K")); err == nil || !strings.Contains(err.Error(), "still being removed") {
		t.Errorf("got %v", err)
	}
	r.slow.Heal()
	r.awaitLUNs("1 serving 128, 2 serving 64")
	r.check(r.reload(entry(3, slowImage, "128K")))
	r.awaitLUNs("3 serving 128")
}

func TestAReloadThatHangsOnANewLUNGivesWayToTheNext(t *testing.T) {
	r := start(t, entry(1, "a.img", "64K"))
	r.slow.Freeze()
	first := make(chan error)
	go func() { first <- r.reload(entry(0, slowImage, "64K")) }()
	r.awaitLog("the reload waits")
	r.check(r.reload(entry(1, "a.img", "64K"), entry(2, "b.img", "64K")))
	if err := <-first; err == nil || !strings.Contains(err.Error(), "another reload came") {
		t.Errorf("got %v", err)
	}
	r.awaitLUNs("1 serving 64, 2 serving 64")
}

func TestAHungLUNCostsNoOtherItsCleanStop(t *testing.T) {
	r := start(t, entry(0, slowImage, "64K"), entry(1, "a.img", "64K"))
	isOpen := func() bool {
		serving, _ := os.ReadFile(filepath.Join(r.dir, "a.img.serving"))
		return strings.Contains(strings.ReplaceAll(string(serving), " ", ""), `"open":true`)
	}
	r.await("the LUN to be open", isOpen)
	r.slow.Freeze()
	r.stop()
	r.await("the other LUN to close", func() bool { return !isOpen() })
}

func TestABadReloadChangesNothingAndLeavesNoFile(t *testing.T) {
	a := entry(0, "a.img", "64K")
	r := start(t, a)
	r.check(os.WriteFile(filepath.Join(r.dir, "raw.img"), make([]byte, 4096), 0o600))
	for _, suffix := range []string{"", ".meta", ".protection"} {
		content, err := os.ReadFile(filepath.Join(r.dir, "a.img"+suffix))
		r.check(err)
		r.check(os.WriteFile(filepath.Join(r.dir, "copy.img"+suffix), content, 0o600))
	}
	r.check(os.Symlink("a.img", filepath.Join(r.dir, "link.img")))
	files := func() []string {
		names, _ := filepath.Glob(filepath.Join(r.dir, "*"))
		// Opening a LUN that exists gives it back the files of its bookkeeping.
		return slices.DeleteFunc(names, func(name string) bool { return strings.Contains(name, "copy.img.") })
	}
	before := files()
	// These take lines 2 to 16, and are opened before the mistake is found.
	good := entry(1, "new.img", "64K") + entry(2, "raw.img", "4K") + entry(3, "far.img", "64K")
	for bad, want := range map[string]string{
		"size = 1\n": ":17: size is on line 15 already",
		"[[lun]]\nnumber = 4\npath = 'typo.img'\n":            ":19: " + r.dir + "/typo.img is missing or empty",
		"state_dir = 'state'\n" + entry(4, "no/a.img", "64K"): ":20: cannot create the LUN",
		entry(4, "odd.img", "1000"):                           ":20: size 1000 is not a multiple",
		a + entry(4, "link.img", "64K"):                       ":24: ",
		a + entry(4, "copy.img", "64K"):                       "have the same identifier",
		entry(4, "a.img", "64K"):                              "is served as LUN 0",
		entry(0, "other.img", "64K"):                          ":19: path cannot change",
		entry(0, "a.img", "32K"):                              ":20: " + r.dir + "/a.img has 65536 bytes, not 32768",
		entry(0, "a.img", "65537"):                            ":20: size is 65537 bytes",
		entry(0, "a.img", "128K") + "pi_type = 3\n":           "has PI type 1, not 3",
		a + "block_size = 4096\n":                             "has 512-byte blocks",
		a + "read_only = true\n":                              ":22: read_only cannot change",
		a + "protect = true\n":                                ":22: protect cannot change",
		a + "users = ['alice']\n":                             ":22: users are CHAP users",
	} {
		if err := r.reload(good, bad); err == nil || !strings.Contains(err.Error(), r.config+":") || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", bad, err, want)
		}
		if got := r.luns(); got != "0 serving 64" || !slices.Equal(files(), before) {
			t.Fatalf("after %q: LUNs %s, files %q", bad, got, files())
		}
	}
	// The image must not go on pointing at side files that were taken back.
	if r.reload(entry(2, "raw.img", "4K"), "state_dir = 'state'\n", entry(4, "no/a.img", "64K")) == nil {
		t.Error("a LUN was made without its folder")
	}
	if err := r.reload("name = 'other'\n"); err == nil || !strings.Contains(err.Error(), ":2: name cannot change") {
		t.Errorf("got %v", err)
	}
	r.check(r.reload(good, a))
	r.awaitLUNs("0 serving 64, 1 serving 64, 2 serving 4, 3 serving 64")
}
