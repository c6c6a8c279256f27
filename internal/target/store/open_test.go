package store

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/pi"
)

const version1 = `{"version": 1, "block_size": 4096, "pi_type": 3, "id": "000102030405060708090a0b0c0d0e0f"}`

func TestNewLUNHasPrivateFilesAndUnwrittenTuples(t *testing.T) {
	path := diskPath(t)
	l := open(t, path, Options{Size: 5 << 20})
	if l.Blocks() != 10240 || l.BlockSize() != 512 || l.PIType() != pi.Type1 {
		t.Errorf("%d blocks of %d bytes, type %d", l.Blocks(), l.BlockSize(), l.PIType())
	}
	files := snap(t, path)
	if len(files) != 6 || len(files["disk.img"]) != 5<<20 || !bytes.Equal(files["disk.img.protection"], ones(10240*8)) {
		t.Errorf("%d files, %d bytes of image", len(files), len(files["disk.img"]))
	}
	for name := range files {
		info, err := os.Stat(filepath.Join(filepath.Dir(path), name))
		check(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
	}
}

func TestLUNWithoutPIHasNoTupleFiles(t *testing.T) {
	path := diskPath(t)
	l := open(t, path, Options{Size: 4096, PIType: new(pi.None)})
	if want := mustWrite(t, l, 1, 2, 1); !mustRead(t, l, 1, 2).equal(want) {
		t.Error("read other data than was written")
	}
	if files := snap(t, path); len(files) != 3 {
		t.Errorf("%d files", len(files))
	}
}

func TestFormatAndIdentityOutliveTheProcess(t *testing.T) {
	path, o := diskPath(t), Options{Size: 1 << 16, BlockSize: 4096, PIType: new(pi.Type2)}
	first := open(t, path, o)
	want := mustWrite(t, first, 14, 2, 1)
	check(t, first.Close())
	for _, again := range []Options{{}, o} {
		l := open(t, path, again)
		if l.format != first.format || !mustRead(t, l, 14, 2).equal(want) {
			t.Errorf("with %+v: %+v, want %+v and the same blocks", again, l.format, first.format)
		}
		check(t, l.Close())
	}
	if other := open(t, diskPath(t), o); other.ID() == first.ID() {
		t.Error("two LUNs share an identifier")
	}
}

// The bytes are spelled out from docs/files.md, so that a change of layout fails.
func TestVersion1FilesOpen(t *testing.T) {
	tuple := []byte{0x8b, 0x5d, 0, 0, 0, 0, 0, 0} // the guard of 4096 bytes of 0xFF
	secondEntry := append([]byte{7: 1, 15: 1}, tuple...)
	l := open(t, snapshot{
		"disk.img":            append(make([]byte, 4096), ones(4096)...),
		"disk.img.protection": ones(16),
		"disk.img.meta":       []byte(version1),
		"disk.img.intent":     append(make([]byte, 16400), secondEntry...),
	}.restore(t), Options{})
	if l.Blocks() != 2 || l.PIType() != pi.Type3 || l.ID().String() != "000102030405060708090a0b0c0d0e0f" {
		t.Errorf("%d blocks, %+v", l.Blocks(), l.format)
	}
	if got := mustRead(t, l, 0, 2).tuples; !bytes.Equal(got, append(ones(8), tuple...)) {
		t.Errorf("tuples % x", got)
	}
}

func TestMetaFileMayHaveBeenSavedByAnEditor(t *testing.T) {
	want, err := parseMeta([]byte(version1))
	check(t, err)
	if got, err := parseMeta([]byte("\ufeff" + strings.ReplaceAll(version1, " ", "\r\n\t") + "\r\n")); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRawImageIsAdoptedUnchanged(t *testing.T) {
	image := bytes.Repeat([]byte("raw image"), 1024)
	path := snapshot{"disk.img": image}.restore(t)
	l := open(t, path, Options{})
	if !mustRead(t, l, 0, 18).equal(run{image, ones(18 * 8)}) {
		t.Error("the blocks are not the image's, unchecked")
	}
	check(t, l.Close())
	if !bytes.Equal(contents(t, path), image) {
		t.Error("the image changed")
	}
}

func TestLIOsTuplesAreAdoptedAndGiveTheBlockSize(t *testing.T) {
	for _, blockSize := range []int{512, 4096} {
		want := run{ones(8192), bytes.Repeat([]byte("01234567"), 8192/blockSize)}
		l := open(t, snapshot{"disk.img": want.data, "disk.img.protection": want.tuples}.restore(t), Options{})
		if l.BlockSize() != blockSize || !mustRead(t, l, 0, 8192/blockSize).equal(want) {
			t.Errorf("adopted %d-byte blocks as %d, or changed them", blockSize, l.BlockSize())
		}
	}
}

func TestCreationResumesAfterACrashAtEachStep(t *testing.T) {
	image := make([]byte, 8192)
	for name, left := range map[string]snapshot{
		"empty image":    {"disk.img": nil},
		"sized image":    {"disk.img": image},
		"half of tuples": {"disk.img": image, "disk.img.protection.tmp": ones(60)},
		"half of meta":   {"disk.img": image, "disk.img.protection": ones(128), "disk.img.meta.tmp": []byte(`{"ver`)},
	} {
		t.Run(name, func(t *testing.T) {
			path := left.restore(t)
			l := open(t, path, Options{Size: 8192})
			if !mustRead(t, l, 0, 16).equal(run{image, ones(128)}) || len(snap(t, path)) != 6 {
				t.Error("the LUN is not as new, or a temporary file is left")
			}
		})
	}
}

func TestRefusalNamesTheFixAndChangesNothing(t *testing.T) {
	const img, prot, meta = "disk.img", "disk.img.protection", "disk.img.meta"
	image := make([]byte, 8192)
	whole := snapshot{img: image, prot: ones(16), meta: []byte(version1)}
	with := func(name string, b []byte) snapshot {
		s := maps.Clone(whole)
		if s[name] = b; b == nil {
			delete(s, name)
		}
		return s
	}
	edited := func(from, to string) snapshot { return with(meta, []byte(strings.Replace(version1, from, to, 1))) }
	for name, tc := range map[string]struct {
		files snapshot
		o     Options
		code  exit.Code
		want  string
	}{
		"negative size":    {nil, Options{Size: -512}, exit.BadArgument, "must be positive"},
		"odd block size":   {nil, Options{BlockSize: 520}, exit.BadArgument, "512 or 4096"},
		"odd PI type":      {nil, Options{PIType: new(pi.Type(4))}, exit.BadArgument, "0, 1, 2 or 3"},
		"ragged size":      {nil, Options{Size: 1000}, exit.BadArgument, "use 1024"},
		"ragged image":     {snapshot{img: image[:513]}, Options{}, exit.BadArgument, "truncate -s 1024"},
		"other size":       {whole, Options{Size: 4096}, exit.BadArgument, "leave out --size"},
		"larger raw image": {snapshot{img: image}, Options{Size: 16384}, exit.BadArgument, "leave out --size"},
		"larger read-only": {whole, Options{Size: 16384, ReadOnly: true}, exit.BadArgument, "leave out --size"},
		"ragged growth":    {whole, Options{Size: 8704}, exit.BadArgument, "use 12288"},
		"bad growth file":  {with(img+growthSuffix, []byte("?")), Options{}, exit.Failure, "growth is damaged"},
		"other block size": {whole, Options{BlockSize: 512}, exit.BadArgument, "leave out --block-size"},
		"other PI type":    {whole, Options{PIType: new(pi.None)}, exit.BadArgument, "leave out --pi-type"},
		"no image":         {with(img, nil), Options{Size: 8192}, exit.Failure, "to start a new LUN"},
		"emptied image":    {with(img, []byte{}), Options{}, exit.Failure, "missing or empty"},
		"only tuples":      {snapshot{prot: ones(128)}, Options{Size: 8192}, exit.Failure, "to start a new LUN"},
		"no tuples":        {with(prot, nil), Options{}, exit.Failure, "disk.img.protection is missing"},
		"short tuples":     {snapshot{img: ones(8192), prot: ones(8), meta: []byte(version1)}, Options{}, exit.Failure, "append 8 bytes"},
		"newer version":    {with(meta, []byte(`{"version": 3, "id": []}`)), Options{}, exit.Failure, "format version 3"},
		"empty meta":       {with(meta, []byte{}), Options{}, exit.Failure, "is damaged"},
		"no version":       {edited(`"version": 1,`, ""), Options{}, exit.Failure, "no format version"},
		"no PI type":       {edited(`"pi_type": 3,`, ""), Options{}, exit.Failure, "pi_type is not"},
		"unknown key":      {edited("pi_type", "pitype"), Options{}, exit.Failure, `"pitype"`},
		"zero block size":  {edited("4096", "0"), Options{}, exit.Failure, "block_size is not"},
		"short id":         {edited("0f", ""), Options{}, exit.Failure, "32 hex digits"},
		"LIO without PI":   {with(meta, nil), Options{PIType: new(pi.None)}, exit.BadArgument, "out of date"},
		"LIO, other block": {with(meta, nil), Options{BlockSize: 512}, exit.BadArgument, "4096-byte blocks"},
		"LIO, other image": {snapshot{img: image, prot: ones(24)}, Options{}, exit.Failure, "not 8 for each block"},
	} {
		t.Run(name, func(t *testing.T) {
			path := tc.files.restore(t)
			l, err := Open(path, tc.o)
			if err == nil {
				l.Close()
				t.Fatal("opened")
			}
			if exit.CodeOf(err) != tc.code || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "%!") {
				t.Errorf("exit %d, %q; want exit %d and %q", exit.CodeOf(err), err, tc.code, tc.want)
			}
			if !maps.EqualFunc(snap(t, path), tc.files, bytes.Equal) {
				t.Error("the files changed")
			}
		})
	}
}

func TestTuplesThatCannotFitAreRefusedBeforeAnyIsWritten(t *testing.T) {
	path := memoryPath(t)
	var st unix.Statfs_t
	check(t, unix.Statfs(filepath.Dir(path), &st))
	if st.Blocks == 0 {
		t.Skip("/dev/shm has no size limit")
	}
	check(t, open(t, path, Options{Size: 4096}).Close())
	before := snap(t, path)
	if _, err := Open(path, Options{Size: 1 << 62}); err == nil || !strings.Contains(err.Error(), "--pi-type 0") {
		t.Errorf("got %v", err)
	}
	if !maps.EqualFunc(snap(t, path), before, bytes.Equal) {
		t.Error("the files changed")
	}
}

func TestPathThatCannotHoldALUNIsABadArgument(t *testing.T) {
	dir := t.TempDir()
	check(t, unix.Mkfifo(dir+"/fifo", 0o600))
	check(t, unix.Mkfifo(dir+"/piped.meta", 0o600))
	check(t, os.Symlink("nowhere", dir+"/dangling"))
	for _, name := range []string{"", "/fifo", "/piped", "/dangling", "/no/folder"} {
		if _, err := Open(dir+name, Options{Size: 512}); exit.CodeOf(err) != exit.BadArgument {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestServedImageIsLockedUnderEveryName(t *testing.T) {
	path, link := diskPath(t), diskPath(t)
	l := open(t, path, Options{Size: 4096})
	check(t, os.Symlink(path, link))
	for _, name := range []string{path, link} {
		if _, err := Open(name, Options{}); exit.CodeOf(err) != exit.Busy {
			t.Errorf("%s: %v", name, err)
		}
	}
	check(t, l.Close())
	if open(t, link, Options{}).ID() != l.ID() {
		t.Error("the link leads to another LUN than its target")
	}
}

// mappedFiles returns the paths that this process has mapped, one a line.
func mappedFiles(t *testing.T) (paths string) {
	self, err := procfs.Self()
	check(t, err)
	mappings, err := self.ProcMaps()
	check(t, err)
	for _, m := range mappings {
		paths += m.Pathname + "\n"
	}
	return paths
}

func TestCloseLeavesNoDescriptorOrMapping(t *testing.T) {
	path := diskPath(t)
	check(t, open(t, path, Options{Size: 4096}).Close())
	if _, err := Open(path, Options{Size: 512}); err == nil {
		t.Fatal("opened with another size")
	}
	self, err := procfs.Self()
	check(t, err)
	opened, err := self.FileDescriptorTargets()
	check(t, err)
	if held := mappedFiles(t) + strings.Join(opened, "\n"); strings.Contains(held, filepath.Dir(path)) {
		t.Errorf("still held:\n%s", held)
	}
}

func FuzzFiles(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte{7: 1, 15: 3, 23: 0})
	f.Add(ones(24))
	f.Fuzz(func(t *testing.T, b []byte) {
		if format, err := parseMeta(b); err == nil {
			encoded, err := format.encode()
			check(t, err)
			if again, err := parseMeta(encoded); err != nil || again != format {
				t.Errorf("%+v came back as %+v, %v", format, again, err)
			}
		}
		for _, r := range parseIntent(b, 4) {
			if r.lba >= 4 || len(r.tuples)%pi.TupleLen != 0 || len(r.tuples)/pi.TupleLen > int(4-r.lba) {
				t.Errorf("entry %+v lies outside the LUN", r)
			}
		}
	})
}
