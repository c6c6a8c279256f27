package repair

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const blocks, appTag = 600, 0xa55a

// site is a LUN full of data that has an application's tuples.
type site struct {
	t      testing.TB
	target *clienttest.Target
	disk   *lun.Disk
	size   int
	data   []byte
}

func newSite(t testing.TB, piType pi.Type, size int) *site {
	s := &site{t: t, size: size, data: make([]byte, blocks*size)}
	s.target = clienttest.NewTarget(&clienttest.Options{Size: int64(len(s.data)), BlockSize: size, PIType: piType})
	u, err := connect.ParseURL(s.target.TCPURL)
	must(t, err)
	opts := connect.Options{URL: u, MaxTransfer: 32 << 10}
	_, err = opts.Resolve(t.Context(), connect.Secrets{})
	must(t, err)
	s.disk, err = connect.Open(t.Context(), opts, connect.Hooks{})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(s.disk.Close(context.Background()), s.target.Close())) })
	for i := range s.data {
		s.data[i] = byte(i + i/size)
	}
	s.store(0, s.data, func([]byte) {})
	return s
}

// store writes blocks, with whatever spoil makes of their tuples.
func (s *site) store(lba uint64, data []byte, spoil func(tuples []byte)) {
	p, tuples := s.disk.Params(lba), make([]byte, len(data)/s.size*pi.TupleLen)
	p.AppTag = appTag
	pi.Generate(p, data, tuples)
	spoil(tuples)
	must(s.t, block.Do(s.disk, block.Request{
		Op: block.OpWrite, Off: int64(lba) * int64(s.size), Size: int64(len(data)), Buf: data,
		PI: block.Protection{Tuples: block.List{Segments: [][]byte{tuples}}, Ignore: pi.FieldGuard | pi.FieldRefTag},
	}))
}

func (s *site) block(lba int) []byte { return s.data[lba*s.size:][:s.size] }

func (s *site) stored() (data, tuples []byte) {
	data, tuples, err := mend.Read(s.t.Context(), s.disk, 0, blocks)
	must(s.t, err)
	return data, tuples
}

type writerFunc func(context.Context, mend.Patch) (mend.Result, error)

func (f writerFunc) Apply(ctx context.Context, p mend.Patch) (mend.Result, error) { return f(ctx, p) }

// repair returns one that calls before ahead of each patch.
func (s *site) repair(c Copy, before func(*Repair)) *Repair {
	save, err := NewSave(filepath.Join(s.t.TempDir(), "a", "b"), "url", s.disk.Info())
	must(s.t, err)
	s.t.Cleanup(save.Close)
	r := &Repair{Disk: s.disk, Copy: c, Save: save}
	r.Writer = writerFunc(func(ctx context.Context, p mend.Patch) (mend.Result, error) {
		before(r)
		return mend.Apply(ctx, s.disk, p)
	})
	return r
}

func (s *site) run(r *Repair) (outcomes map[uint64]scrub.Outcome, err error) {
	var found []scrub.Block
	_, err = scrub.Run(s.t.Context(), s.disk, scrub.Range{Blocks: blocks}, scrub.Options{}, func(bad []scrub.Block, _ scrub.Totals) error {
		found = append(found, bad...)
		return nil
	})
	must(s.t, err)
	err, outcomes = r.Mend(s.t.Context(), found), map[uint64]scrub.Outcome{}
	for _, b := range found {
		outcomes[b.LBA] = b.Repair
	}
	return outcomes, err
}

func copyOf(t testing.TB, data []byte) Copy {
	path := filepath.Join(t.TempDir(), "backup")
	must(t, os.WriteFile(path, data, 0o600))
	c, file, err := OpenFile(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return c
}

func TestEachFormatGetsItsDataBackUnderTheSameTuples(t *testing.T) {
	for piType, size := range map[pi.Type]int{pi.Type1: 512, pi.Type2: 4096, pi.Type3: 512} {
		s := newSite(t, piType, size)
		_, tuples := s.stored()
		const spoiled = 300 // more than a patch takes
		for lba := range uint64(spoiled) {
			must(t, s.target.Corrupt(7+lba))
		}
		r := s.repair(copyOf(t, s.data), func(*Repair) {})
		_, err := s.run(r)
		if data, now := s.stored(); err != nil || r.Totals.Mended != spoiled || !bytes.Equal(data, s.data) || !bytes.Equal(now, tuples) {
			t.Errorf("type %d: %+v, %v", piType, r.Totals, err)
		}
	}
}

func TestWhatTheTupleDoesNotVouchForIsLeftAlone(t *testing.T) {
	s := newSite(t, pi.Type1, 512)
	backup := bytes.Clone(s.data[:500*512+100])
	backup[11*512+9]++
	s.store(12, s.block(12), func(tuple []byte) { tuple[0]++ })
	s.store(13, s.block(13), func(tuple []byte) { tuple[7]++ })
	for _, lba := range []uint64{10, 11, 13, 14, 16, 24, 499, 500} {
		must(t, s.target.Corrupt(lba))
	}
	c := copyOf(t, backup)
	read := c.read
	c.read = func(p []byte, off int64) error {
		if off <= 14*512 && 14*512 < off+int64(len(p)) {
			return errBadCopy
		}
		return read(p, off)
	}
	want, _ := s.stored()
	got, err := s.run(s.repair(c, func(*Repair) {}))
	must(t, err)
	for lba, outcome := range map[int]scrub.Outcome{
		10: scrub.Mended, 11: scrub.CopyDiffers, 12: scrub.CopySame, 13: scrub.WrongRefTag, 14: scrub.CopyUnreadable,
		16: scrub.Mended, 24: scrub.Mended, 499: scrub.Mended, 500: scrub.CopyTooShort,
	} {
		if got[uint64(lba)] != outcome {
			t.Errorf("LBA %d: %s, want %s", lba, got[uint64(lba)], outcome)
		} else if outcome == scrub.Mended {
			copy(want[lba*512:], s.block(lba))
		}
	}
	if data, _ := s.stored(); !bytes.Equal(data, want) {
		t.Error("a block that was not mended has changed")
	}
}

func TestAMirrorServesWithAnotherBlockSizeAndDamageOfItsOwn(t *testing.T) {
	s, mirror := newSite(t, pi.Type1, 512), newSite(t, pi.Type1, 4096)
	mirror.store(0, s.data, func([]byte) {})
	must(t, errors.Join(s.target.Corrupt(15), s.target.Corrupt(16), mirror.target.Corrupt(2)))
	if got, err := s.run(s.repair(CopyOn(mirror.disk), func(*Repair) {})); err != nil || got[15] != scrub.Mended || got[16] != scrub.CopyUnreadable {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestABlockThatChangesAfterItWasSavedIsNotWritten(t *testing.T) {
	s := newSite(t, pi.Type1, 512)
	for lba := range uint64(4) {
		must(t, s.target.Corrupt(lba))
	}
	fresh := bytes.Repeat([]byte("new!"), 128)
	got, err := s.run(s.repair(copyOf(t, s.data), func(*Repair) {
		s.store(1, fresh, func([]byte) {})
		s.store(2, fresh, func(tuple []byte) { tuple[0]++ })
	}))
	if err != nil || got[0] != scrub.Mended || got[1] != scrub.Rewritten || got[2] != scrub.StillBad || got[3] != scrub.Mended {
		t.Errorf("got %v, %v", got, err)
	}
	if data, _ := s.stored(); !bytes.Equal(data[:4*512], slices.Concat(s.block(0), fresh, fresh, s.block(3))) {
		t.Error("the copy has replaced newer data")
	}
}

func TestNothingIsWrittenUnlessItsOldBytesAreSaved(t *testing.T) {
	s := newSite(t, pi.Type1, 512)
	must(t, s.target.Corrupt(5))
	r := s.repair(copyOf(t, s.data), func(*Repair) { t.Error("a patch was applied") })
	must(t, os.Remove(r.Save.dir))
	if got, err := s.run(r); err == nil || !strings.Contains(err.Error(), "--save-dir") || got[5] != scrub.Stopped {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEachSaveIsANewFileOfVersion1(t *testing.T) {
	want, err := os.ReadFile("testdata/repair-1.jsonl")
	must(t, err)
	bad := make([]byte, 512)
	for i := range bad {
		bad[i] = byte(i)
	}
	bad[0] = 'X'
	dir := t.TempDir()
	for range 2 {
		save, err := NewSave(dir, "iser://192.0.2.7:3260/iqn.2003-01.com.example:disks/0",
			lun.Info{Identity: "naa.3123456789abcdef", Serial: "0123456789abcdef0123456789abcdef", BlockSize: 512, PIType: pi.Type1})
		must(t, err)
		save.header.Time = time.Date(2026, 12, 30, 4, 0, 0, 0, time.UTC)
		must(t, save.add([]patch{{Patch: mend.Patch{LBA: 8, Bad: bad, Tuples: []byte{0x4f, 0x10, 7: 8}}}}))
		if got, _ := os.ReadFile(save.Path()); !bytes.Equal(got, want) {
			t.Errorf("%s has\n%s", save.Path(), got)
		}
		save.Close()
	}
	if files, _ := os.ReadDir(dir); len(files) != 2 {
		t.Errorf("two saves left %v", files)
	}
}

// A patch comes over the control socket.
func FuzzAPatchNeverChangesAGoodBlock(f *testing.F) {
	s := newSite(f, pi.Type1, 512)
	info := s.disk.Info()
	_, tuples := s.stored()
	sameGuard := bytes.Clone(s.block(0))
	for i, b := range []byte{0x01, 0x8b, 0xb7} { // the polynomial
		sameGuard[i] ^= b
	}
	f.Add(uint64(0), s.block(0), tuples[:8], sameGuard)
	f.Add(uint64(0), s.block(0), tuples[:8], s.block(1))
	f.Add(uint64(1<<63), s.block(0), tuples[:8], s.block(0))
	f.Add(uint64(0), []byte{1}, []byte{}, s.block(0))
	f.Fuzz(func(t *testing.T, lba uint64, bad, tuples, good []byte) {
		_, _ = mend.Apply(t.Context(), s.disk, mend.Patch{Identity: info.Identity, Serial: info.Serial, LBA: lba, Bad: bad, Tuples: tuples, Good: good})
		if data, _, err := mend.Read(t.Context(), s.disk, 0, blocks); err != nil || !bytes.Equal(data, s.data) {
			t.Fatalf("the LUN has changed; error %v", err)
		}
	})
}

func TestAZeroedTupleDoesNotLetZerosReplaceData(t *testing.T) {
	s := newSite(t, pi.Type3, 512)
	s.store(5, s.block(5), func(tuple []byte) { clear(tuple) })
	outcomes, err := s.run(s.repair(copyOf(t, make([]byte, len(s.data))), func(*Repair) {}))
	if data, _ := s.stored(); err != nil || outcomes[5] != scrub.ZeroTuple || !bytes.Equal(data, s.data) {
		t.Errorf("%v, %v", outcomes, err)
	}
}

func TestDamageThatPassesByChanceBetweenBadBlocksIsNamed(t *testing.T) {
	s := newSite(t, pi.Type1, 512)
	twin := slices.Clone(s.block(11))
	for i, b := range []byte{0x01, 0x8b, 0xb7} { // the guard's polynomial
		twin[i] ^= b
	}
	s.store(11, twin, func([]byte) {})
	for _, lba := range []uint64{10, 12, 14} {
		must(t, s.target.Corrupt(lba))
	}
	r := s.repair(copyOf(t, s.data), func(*Repair) {})
	_, err := s.run(r)
	if data, _ := s.stored(); err != nil || r.Totals.Mended != 3 || !slices.Equal(r.Totals.Doubtful, []uint64{11}) || !bytes.Equal(data[11*512:][:512], twin) {
		t.Errorf("%+v, %v", r.Totals, err)
	}
}
