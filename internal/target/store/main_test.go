package store

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(writerEnv); path != "" {
		writeUntilKilled(path)
	}
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func diskPath(t testing.TB) string { return filepath.Join(t.TempDir(), "disk.img") }

// memoryPath returns the path of an image on tmpfs.
func memoryPath(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "iserctl-store")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "disk.img")
}

// open opens a LUN until the test ends, unless the test closes it.
func open(t testing.TB, path string, o Options) *LUN {
	t.Helper()
	l, err := Open(path, o)
	check(t, err)
	t.Cleanup(func() {
		if _, err := l.image.Size(); err == nil {
			l.Close()
		}
	})
	return l
}

// spy is a file whose calls a test can take over.
type spy struct {
	vfs.File
	pwrite   func(b []byte, off int64) (int, error)
	sync     func() error
	punch    func(off, size int64) error
	allocate func(off, size int64) error
}

func spyOn(f *vfs.File) *spy {
	s := &spy{*f, (*f).Pwrite, (*f).Sync, (*f).Punch, (*f).Allocate}
	*f = s
	return s
}

func (s *spy) Pwrite(b []byte, off int64) (int, error) { return s.pwrite(b, off) }
func (s *spy) Sync() error                             { return s.sync() }
func (s *spy) Punch(off, size int64) error             { return s.punch(off, size) }
func (s *spy) Allocate(off, size int64) error          { return s.allocate(off, size) }

func contents(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	check(t, err)
	return b
}

func put(t testing.TB, path string, b []byte) {
	t.Helper()
	check(t, os.WriteFile(path, b, 0o600))
}

// patch changes a file in place, as another program would.
func patch(t testing.TB, path string, off int64, b []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	_, err = f.WriteAt(b, off)
	check(t, err)
}

// snapshot holds the files of a LUN's folder by name.
type snapshot map[string][]byte

func snap(t testing.TB, path string) snapshot {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	check(t, err)
	s := snapshot{}
	for _, e := range entries {
		s[e.Name()] = contents(t, filepath.Join(filepath.Dir(path), e.Name()))
	}
	return s
}

// restore writes the files to a new folder and returns the image's path. They are to
// pass for the same files, and not for a copy.
func (s snapshot) restore(t testing.TB) string {
	path := memoryPath(t)
	for name, b := range s {
		if filepath.Ext(name) == servingSuffix {
			b = regexp.MustCompile(`,"(meta|image|mount)":"\w+"`).ReplaceAll(b, nil)
		}
		put(t, filepath.Join(filepath.Dir(path), name), b)
	}
	return path
}

func ones(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }

func (l *LUN) params(lba uint64) pi.Params {
	return pi.Params{Type: l.piType, BlockSize: l.blockSize, RefTag: uint32(lba), Check: pi.FieldGuard | pi.FieldRefTag}
}

// run is some blocks and their tuples.
type run struct{ data, tuples []byte }

func (r run) equal(o run) bool { return bytes.Equal(r.data, o.data) && bytes.Equal(r.tuples, o.tuples) }

func emptyRun(l *LUN, blocks int) run {
	return run{make([]byte, blocks*l.blockSize), make([]byte, l.TuplesLen(blocks*l.blockSize))}
}

// randomRun returns blocks with valid tuples, whose application tag is the seed.
func randomRun(l *LUN, lba uint64, blocks int, seed byte) run {
	r := emptyRun(l, blocks)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(r.data)
	if l.piType != pi.None {
		p := l.params(lba)
		p.AppTag = uint16(seed)
		pi.Generate(p, r.data, r.tuples)
	}
	return r
}

func mustWrite(t testing.TB, l *LUN, lba uint64, blocks int, seed byte) run {
	t.Helper()
	r := randomRun(l, lba, blocks, seed)
	check(t, l.Write(lba, r.data, r.tuples))
	return r
}

func mustRead(t testing.TB, l *LUN, lba uint64, blocks int) run {
	t.Helper()
	r := emptyRun(l, blocks)
	check(t, l.Read(lba, r.data, r.tuples))
	return r
}
