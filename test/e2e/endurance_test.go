package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

// holdings is what a leak would make grow.
type holdings struct{ goroutines, descriptors, targetDescriptors int }

func holdingsOf(t *testing.T, a *harness.Attachment, target *harness.Target) holdings {
	t.Helper()
	descriptors := func(pid int) int {
		open, err := harness.Proc(t, pid).FileDescriptorsLen()
		must(t, err)
		return open
	}
	return holdings{descriptors: descriptors(a.PID), targetDescriptors: descriptors(target.PID()), goroutines: a.Status().Goroutines}
}

func TestHeavyAThousandCutsCostNoDataAndLeakNothing(t *testing.T) {
	harness.Need(t, "fio")
	t.Parallel()
	const size, warmUp, cuts = 4 << 20, 100, 1000
	r := harness.NewWithoutRaceDetector(t)
	target := r.StartTarget(harness.DefaultFormat, size)
	network := relay.Start(t, target.Portal())
	a := r.LoginSocket(target.Via(network.Addr()), "--pi", "require")
	began := holdingsOf(t, a, target)

	random, pass := rand.New(rand.NewPCG(1, 1)), 0
	// Each pass has a pattern of its own, so a lost write cannot hide behind an earlier one.
	cutUntil := func(reconnects int) (memory int64) {
		t.Helper()
		network.SetPlan(func() relay.Fault {
			return relay.Fault{Kind: relay.Cut, ToTarget: random.IntN(2) == 0, At: random.IntN(192 << 10)}
		})
		network.Cut()
		for ; a.Reconnects() < reconnects; pass++ {
			report := r.Path("fio.json")
			a.StartFio("--name=cuts", "--output-format=json", "--output="+report, "--rw=randwrite", "--bsrange=512-8k", fmt.Sprint("--size=", size),
				fmt.Sprint("--randseed=", pass), "--verify=pattern", fmt.Sprintf("--verify_pattern=0x%08x%%o", pass+1), "--verify_fatal=1", "--verify_backlog=128").Succeed()
			jobs, err := fio.ReadReport(report, 1)
			must(t, err)
			if job := jobs[0]; job.Write.Bytes < size/2 || job.Read.Bytes < job.Write.Bytes || job.Depths["32"] == 0 {
				t.Fatalf("fio wrote %d bytes and verified %d, at the depths %v", job.Write.Bytes, job.Read.Bytes, job.Depths)
			}
		}
		network.SetPlan(nil)
		return int64(harness.ProcStatus(t, a.PID).RssAnon)
	}
	// Memory is touched as it is first used, and the heap grows until its first collections.
	memoryBefore := cutUntil(warmUp)
	memoryAfter := cutUntil(a.Reconnects() + cuts)
	before := a.Reconnects()
	network.Cut() // ends the last connection that has a fault in store
	harness.Await(t, "the last reconnect", func() bool { return a.Reconnects() > before })

	var ended holdings
	defer func() {
		t.Logf("%d reconnects in %d passes; %+v became %+v, and %d KiB of memory %d", before, pass, began, ended, memoryBefore>>10, memoryAfter>>10)
	}()
	harness.Await(t, "goroutines and descriptors to be as few as at first", func() bool {
		ended = holdingsOf(t, a, target)
		return ended.goroutines <= began.goroutines && ended.descriptors <= began.descriptors && ended.targetDescriptors <= began.targetDescriptors
	})
	// The heap swings by some MiB between collections. A connection's buffers are hundreds of KiB.
	if memoryAfter > memoryBefore+12<<20 {
		t.Error("memory has grown")
	}
	if s := a.Stats(); s.PIErrors != 0 || s.PIBlocksVerified < int64(pass)*size/2/512 {
		t.Errorf("the counters are %+v", s)
	}
}

// stamp puts each block's address and a version at both of its ends.
func stamp(b []byte, lba int, version uint32) []byte {
	for block := range slices.Chunk(b, 512) {
		binary.BigEndian.PutUint64(block, uint64(lba)<<32|uint64(version))
		copy(block[512-8:], block[:8])
		lba++
	}
	return b
}

// With no recovery timeout, a write that a kill cuts short fails and is not sent
// again. A second copy would mend whatever the kill had torn.
func TestHeavyTwoHundredKillsOfTheTargetLoseNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	const kills, workers, share = 200, 8, 256 // each worker has a share of blocks
	const blocks = workers * share
	r := harness.NewWithoutRaceDetector(t)
	target := r.StartLastingTarget(harness.DefaultFormat, blocks*512)
	a := r.LoginSocket(target.URL, "--pi", "require", "--recovery-timeout", "0")
	client := a.Client()
	disk := stamp(make([]byte, blocks*512), 0, 0)
	_, err := client.WriteAt(disk, 0)
	must(t, err)

	// A block holds the version that was acknowledged last, or the one that was sent last.
	acknowledged, sent := make([]uint32, blocks), make([]uint32, blocks)
	landed, want := 0, make([]byte, 512)
	for kill := range kills {
		load := harness.StartLoad(t, workers, func(worker, round int) error {
			version := uint32(kill+1)<<20 + uint32(round)
			random := rand.New(rand.NewPCG(uint64(version), uint64(worker)))
			n := 1 + random.IntN(share)
			lba := worker*share + random.IntN(share-n+1)
			copy(sent[lba:], slices.Repeat([]uint32{version}, n))
			_, err := client.WriteAt(stamp(make([]byte, n*512), lba, version), int64(lba)*512)
			if err == nil {
				copy(acknowledged[lba:], sent[lba:lba+n])
			}
			return err
		})
		load.AwaitProgress()
		time.Sleep(time.Duration(kill) * 10 * time.Microsecond)
		target.Kill()
		_, _ = load.Stop()
		target = r.Revive(target, target.File)

		harness.Await(t, "the disk to come back", func() bool {
			_, err := client.ReadAt(disk, 0)
			if err != nil && a.Stats().PIErrors > 0 {
				t.Fatalf("kill %d left a block whose tuple is wrong", kill)
			}
			return err == nil
		})
		for lba := range blocks {
			block := disk[lba*512:][:512]
			version := binary.BigEndian.Uint32(block[4:])
			if version != acknowledged[lba] && version != sent[lba] || !bytes.Equal(block, stamp(want, lba, version)) {
				t.Fatalf("after kill %d, block %d starts with %x; version %x was acknowledged, and %x sent", kill, lba, block[:16], acknowledged[lba], sent[lba])
			}
			if version != acknowledged[lba] {
				landed++
			}
			acknowledged[lba], sent[lba] = version, version
		}
	}
	t.Logf("%d blocks held a write that was never acknowledged", landed)
	if landed == 0 {
		t.Error("no kill came in the middle of a write")
	}
	if s := harness.ParseScrub(t, r.Run("scrub", target.URL, "--json"), 0); s.Good != blocks || len(s.BadBlocks) > 0 {
		t.Errorf("scrub found %+v", s)
	}
	a.Logout("--force")
}
