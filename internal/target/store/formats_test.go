package store

import (
	"archive/zip"
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// The archives in testdata hold files as the target has left them. They are never
// made anew: a new format version adds one.
var keptLUNs = []struct {
	archive    string
	version    int
	blockSize  int
	piType     pi.Type
	id         string
	blocks     string // the letter that fills each, or a dot for zeros
	tuples     string
	lostWrites bool
}{
	{"v1-no-pi", 1, 512, pi.None, "477d49e1ffe06277179dea5293a0e473", "ab......", "", false},
	// The blocks held "abcdef". A write of "XY" to 1 and 2 and an UNMAP of 4 and 5 had each reached their first block.
	{
		"v1-killed", 1, 512, pi.Type1, "fec584a585538cf926abafb2b1677c84", "aXcd.f..",
		"fe3f123400000000 7577123400000001 f32f123400000002 e297123400000003 ffffffffffffffff ef87123400000005 ffffffffffffffff ffffffffffffffff", true,
	},
	{
		"v2-killed", 2, 4096, pi.Type2, "5e11409b27c3480da672f13c84d960be", "aXcd.f..",
		"b204123400000000 2915123400000001 0826123400000002 10e6123400000003 ffffffffffffffff aac4123400000005 ffffffffffffffff ffffffffffffffff", true,
	},
	// Of a write of "XY" to 1 and 2, the disk had got the first block and the second tuple. The region is marked.
	{
		"v1-power-loss", 1, 512, pi.Type1, "20f584a05c252748f227e5e564ded53f", "aXcdef..",
		"fe3f123400000000 7577123400000001 f32f123400000002 e297123400000003 e41f123400000004 ef87123400000005 ffffffffffffffff ffffffffffffffff", true,
	},
	// It was adopted, and stopped when it had protected two blocks.
	{
		"v1-protecting", 1, 512, pi.Type1, "9f7105982e06599277b1ed67e25a6d3b", "abcdef..",
		"fe3f000000000000 f5a7000000000001" + strings.Repeat(" ffffffffffffffff", 6), false,
	},
	// It was growing from 4 blocks, and the new tuples are zeros, as after a loss of power.
	{
		"v1-growing", 1, 512, pi.Type3, "cfc439f71a6da3f5d671cb21403868a0", "ab......",
		"fe3f123400000000 f5a7123400000000" + strings.Repeat(" ffffffffffffffff", 6), true,
	},
}

func unpack(t *testing.T, name string) (path string) {
	archive, err := zip.OpenReader(filepath.Join("testdata", name+".zip"))
	check(t, err)
	defer archive.Close()
	path = diskPath(t)
	check(t, os.CopyFS(filepath.Dir(path), archive))
	return path
}

func TestKeptCursorAndSizeAreRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := unpack(t, "v1-protecting")
		if size := lastSize(vfs.OS, path+servingSuffix); size != 4096 {
			t.Errorf("it last had %d bytes", size)
		}
		_, log := protect(t, path, Options{})
		log.expect(t, "resuming at LBA 2,", "6 tuples made")
	})
}

func TestKeptFilesOfEveryFormatVersionOpen(t *testing.T) {
	versions := map[int]bool{}
	for _, kept := range keptLUNs {
		versions[kept.version] = true
		t.Run(kept.archive, func(t *testing.T) {
			path := unpack(t, kept.archive)
			meta := contents(t, path+metaSuffix)

			var want run
			for _, letter := range []byte(strings.ReplaceAll(kept.blocks, ".", "\x00")) {
				want.data = append(want.data, bytes.Repeat([]byte{letter}, kept.blockSize)...)
			}
			var err error
			want.tuples, err = hex.DecodeString(strings.ReplaceAll(kept.tuples, " ", ""))
			check(t, err)

			l := open(t, path, Options{})
			if l.format != (format{kept.blockSize, kept.piType, l.id, kept.version == versionSparse}) ||
				l.ID().String() != kept.id || l.Blocks() != uint64(len(kept.blocks)) || l.LostWrites("") != kept.lostWrites {
				t.Fatalf("got %+v with %d blocks; lost writes: %v", l.format, l.Blocks(), l.LostWrites(""))
			}
			if got := mustRead(t, l, 0, len(kept.blocks)); !got.equal(want) {
				t.Errorf("the data or the tuples differ; those are %x", got.tuples)
			}
			if !bytes.Equal(contents(t, path+metaSuffix), meta) {
				t.Error("opening rewrote the meta file")
			}
		})
	}
	if len(versions) != newestVersion {
		t.Errorf("testdata has only these format versions: %v", versions)
	}
}

// Of its 768 blocks, the first 512 were zeroed. Then block 1 was unmapped, and block 2 written.
func TestKeptMapOfZeroedChunksOpens(t *testing.T) {
	l := open(t, unpack(t, "v2-zeroed"), Options{})
	for lba, want := range map[uint64]string{
		0:   "0000000000000000 ffffffffffffffff b204000000000002 0000000000000003",
		510: "00000000000001fe 00000000000001ff ffffffffffffffff ffffffffffffffff",
	} {
		if got := hex.EncodeToString(mustRead(t, l, lba, 4).tuples); got != strings.ReplaceAll(want, " ", "") {
			t.Errorf("the tuples from LBA %d on are %s", lba, got)
		}
	}
}
