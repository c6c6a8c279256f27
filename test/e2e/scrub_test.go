package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// damageBlock gives a block new data with a good tuple, then the nth kind of damage.
func damageBlock(g *harness.Target, lba int64, n int) harness.BadBlock {
	b := harness.Block(harness.Random(byte(n), g.BlockSize+pi.TupleLen))
	pi.Tuple{Guard: pi.Guard(b.Data()), RefTag: uint32(lba)}.Encode(b[g.BlockSize:])
	g.Store(lba, b)
	kinds := slices.DeleteFunc(g.Damages(), func(d harness.Damage) bool { return d.Name == "misplaced block" })
	d := kinds[n%len(kinds)]
	b = d.Apply(g, lba)
	g.Store(lba, b)
	if d.Field == pi.FieldRefTag {
		return harness.BadBlock{LBA: lba, Field: "ref_tag", Expected: uint32(lba), Actual: b.Tuple().RefTag}
	}
	return harness.BadBlock{LBA: lba, Field: "guard", Expected: uint32(pi.Guard(b.Data())), Actual: uint32(b.Tuple().Guard)}
}

func TestHeavyScrubFindsExactlyTheSpoiledBlocksInConstantMemory(t *testing.T) {
	t.Parallel()
	const size, written = 1 << 30, 4 << 20
	r := harness.NewWithoutRaceDetector(t)
	target := r.Serve(inMemory(t, "disk.img"), harness.DefaultFormat, "--size", fmt.Sprint(size))
	r.LoginSocket(target.URL).Open().Write(0, harness.Random(1, written))

	// The first block, neighbours, both sides of a command's end, and then anywhere.
	lbas := []int64{0, 1, 2, 1023, 1024, size/512 - 2}
	for random := rand.New(rand.NewPCG(1, 2)); len(lbas) < 100; {
		lbas = append(lbas, written/512+random.Int64N((size-written)/512-2))
	}
	slices.Sort(lbas)
	var want []harness.BadBlock
	for i, lba := range lbas {
		want = append(want, damageBlock(target, lba, i))
	}

	p := r.Start("scrub", target.URL, "--json")
	usual := p.PeakMemory()
	got := harness.ParseScrub(t, p.Wait(), 1)
	if !slices.Equal(got.BadBlocks, want) {
		t.Errorf("found %v\nwant  %v", got.BadBlocks, want)
	}
	if good := int64(written/512 - 5); !got.Complete || got.Good != good || got.Unprotected != size/512-good-100 {
		t.Errorf("%d blocks are good and %d unprotected; complete: %v", got.Good, got.Unprotected, got.Complete)
	}

	p = r.Start("scrub", r.Serve(inMemory(t, "large.img"), harness.DefaultFormat, "--size", "10GiB").URL, "--read-holes", "--json")
	large := p.PeakMemory()
	if got := harness.ParseScrub(t, p.Wait(), 0); got.Done != 10*size/512 {
		t.Errorf("only %d blocks of the large LUN were read", got.Done)
	}

	const ruinedBlocks = 1 << 19
	p = r.Start("scrub", r.Serve(withZeroTuples(t, harness.DefaultFormat, ruinedBlocks), harness.DefaultFormat).URL, "--json")
	ruined := p.PeakMemory()
	// A zero tuple is right for the zeroes at LBA 0, and for no other block.
	if n := strings.Count(p.Wait().Stdout, `"field":"ref_tag"`); n != ruinedBlocks-1 {
		t.Errorf("%d blocks of the ruined LUN were listed", n)
	}

	t.Logf("peak memory: %d KiB at 1 GiB, %d KiB at 10 GiB, %d KiB with every block bad", usual>>10, large>>10, ruined>>10)
	// To keep a byte for each block of the large LUN, or 16 bytes for each bad one, would show.
	if limit := usual + 6<<20; max(large, ruined) > limit {
		t.Errorf("memory grew beyond %d KiB", limit>>10)
	}
}

func TestScrubAndInspectAgreeOnEachFormat(t *testing.T) {
	for _, f := range protectedFormats() {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			target := r.StartTarget(f, 1<<20, "--tcp-listen", "127.0.0.1:0")
			r.LoginSocket(target.URL).Open().Write(0, harness.Random(1, 64*f.BlockSize))
			want := []harness.BadBlock{damageBlock(target, 40, 0), damageBlock(target, 41, 2)}
			damageBlock(target, 9, 0)   // before the range
			damageBlock(target, 110, 0) // after it

			for _, url := range []string{target.URL, target.TCPURL()} {
				got := harness.ParseScrub(t, r.Run("scrub", url, "--lba", "10", "--blocks", "100", "--json"), 1)
				if !slices.Equal(got.BadBlocks, want) || got.Good != 52 || got.Unprotected != 46 {
					t.Errorf("%s: got %+v, want %v", url, got, want)
				}
			}
			var report struct {
				PIType int `json:"pi_type"`
				Block  harness.BadBlock
			}
			if r.JSON(&report, "inspect", target.URL, "--lba", "41"); report.Block != want[1] || report.PIType != f.PIType {
				t.Errorf("inspect shows %+v, want %v", report, want[1])
			}
		})
	}
}

func TestScrubLeavesALiveAttachmentAlone(t *testing.T) {
	const size = 4 << 20
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, size)
	a := r.LoginSocket(target.URL)
	client, stop, result := a.Client(), make(chan struct{}), make(chan error)
	go func() {
		for i := 0; ; i++ {
			if _, err := client.WriteAt(harness.Random(byte(i), size/16), int64(i%16)*size/16); err != nil {
				result <- err
				return
			}
			select {
			case <-stop:
				result <- nil
				return
			default:
			}
		}
	}()
	for range 3 {
		harness.ParseScrub(t, r.Run("scrub", target.URL, "--json"), 0)
	}
	close(stop)
	must(t, <-result)
	var stats struct{ Reconnects, Errors int }
	if r.JSON(&stats, "stats", a.Device); stats.Reconnects+stats.Errors != 0 {
		t.Errorf("the attachment has %+v", stats)
	}
}

func TestAScrubThatIsCutShortReportsWhatItDid(t *testing.T) {
	for code, cut := range map[int]func(*harness.Process, *harness.Target){
		1: func(scrub *harness.Process, _ *harness.Target) { scrub.Interrupt() },
		4: func(_ *harness.Process, target *harness.Target) { target.Kill() },
	} {
		r := harness.New(t)
		target := r.StartTarget(harness.DefaultFormat, 64<<20)
		want := damageBlock(target, 3, 0)
		scrub := r.Start("scrub", target.URL, "--rate", "1MiB", "--read-holes", "--json")
		scrub.AwaitOutput(`"lba":3`)
		cut(scrub, target)
		result := scrub.Wait()
		got := harness.ParseScrub(t, result, code)
		if got.Complete || got.Done != got.Unprotected+1 || !slices.Equal(got.BadBlocks, []harness.BadBlock{want}) {
			t.Errorf("got %+v", got)
		}
		if advice := fmt.Sprint("--lba ", got.Done); !strings.Contains(result.Stderr, advice) {
			t.Errorf("%q does not say %q", result.Stderr, advice)
		}
	}
}

// The target reports a medium error for the blocks that its image has lost.
func TestScrubNarrowsAFailedReadToItsBlocks(t *testing.T) {
	const size = 1 << 20
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, size)
	must(t, os.Truncate(target.File, size-3*512))
	defer target.Kill() // it could not end cleanly
	got := harness.ParseScrub(t, r.Run("scrub", target.URL, "--json"), 1)
	want := []harness.BadBlock{{LBA: 2045, Field: "unreadable"}, {LBA: 2046, Field: "unreadable"}, {LBA: 2047, Field: "unreadable"}}
	if !slices.Equal(got.BadBlocks, want) || !got.Complete {
		t.Errorf("got %+v", got)
	}
}

func TestScrubSkipsHolesButNotDataThatWasLostToOne(t *testing.T) {
	t.Parallel()
	const size, mib = 64 << 40, 1 << 20
	r := harness.New(t)
	target := r.Serve(inMemory(t, "disk.img"), harness.DefaultFormat, "--size", fmt.Sprint(size))
	a := r.LoginSocket(target.URL)
	a.Open().Write(size/2, harness.Random(1, 64<<10))
	must(t, a.Client().WriteZeroes(size/4, 4*mib))
	a.Logout()
	var got struct {
		harness.Scrub
		InHoles int64 `json:"blocks_in_holes"`
	}
	r.JSON(&got, "scrub", target.URL, "--strict")
	if good := int64(4*mib+64<<10) / 512; got.Good != good || got.Unprotected != size/512-good || got.InHoles != size/512-128 {
		t.Errorf("got %+v", got)
	}

	image, err := os.OpenFile(target.File, os.O_RDWR, 0)
	must(t, err)
	defer image.Close()
	must(t, unix.Fallocate(int(image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, size/2, 64<<10))
	want := fmt.Sprintf("LBA %d-%d: bad guard in 128 blocks; 65536 bytes at offset %d\nchecked ", size/1024, size/1024+127, size/2)
	if result := r.Run("scrub", target.URL); result.Code != 1 || !strings.HasPrefix(result.Stdout, want) {
		t.Errorf("got %+v", result)
	}
}

// withZeroTuples makes the files of a LUN whose data and tuples are all zero.
func withZeroTuples(t *testing.T, f harness.Format, blocks int64) (image string) {
	image = inMemory(t, "sparse.img")
	for path, size := range map[string]int64{image: int64(f.BlockSize), image + ".protection": pi.TupleLen} {
		must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, blocks*size)))
	}
	return image
}

// inMemory returns a path on tmpfs, which reads holes without caching them and, unlike ext4, takes files above 16 TiB.
func inMemory(t *testing.T, name string) string {
	dir, err := os.MkdirTemp("/dev/shm", "iserctl-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir + "/" + name
}
