package store

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

// stop is what a kill would leave: the files, and how many of the write's blocks
// have their new data.
type stop struct {
	step   string
	files  snapshot
	landed int
}

// stopsOf writes w at lba and returns the files as they are at each step. Steps
// inside a system call are snapshots. Steps between two stores to a mapping are
// put together from the snapshots around them.
func stopsOf(t *testing.T, l *LUN, lba uint64, w run) []stop {
	var stops []stop
	take := func(step string, landed int) {
		stops = append(stops, stop{step, snap(t, l.path), landed})
	}
	derive := func(step string, from stop, name string, change func([]byte)) {
		files := maps.Clone(from.files)
		files[name] = slices.Clone(files[name])
		change(files[name])
		stops = append(stops, stop{step, files, from.landed})
	}
	landed := 0
	image := spyOn(&l.image)
	image.pwrite = func(b []byte, off int64) (int, error) {
		if landed == 0 {
			take("intent recorded", 0)
			derive("intent half recorded", stops[0], "disk.img.intent", func(b []byte) { clear(b[:intentLBA]) })
		}
		n, err := image.File.Pwrite(b[:l.blockSize], off)
		landed++
		take(fmt.Sprint(landed, " blocks written"), landed)
		return n, err
	}
	check(t, l.Write(lba, w.data, w.tuples))
	image.pwrite = image.File.Pwrite
	allData := stops[len(stops)-1]
	for n := 1; n <= landed; n++ {
		derive(fmt.Sprint(n, " tuples stored"), allData, "disk.img.protection",
			func(b []byte) { copy(b[tupleOffset(lba):], w.tuples[:n*pi.TupleLen]) })
	}
	take("finished", landed)
	return stops
}

func TestKillAtEveryStepLeavesEachBlockOldOrNew(t *testing.T) {
	const lba, blocks = 2, 3
	for _, piType := range []pi.Type{pi.Type1, pi.Type2, pi.Type3} {
		for _, blockSize := range []int{512, 4096} {
			for _, history := range []string{"fresh", "written", "unprotecting"} {
				t.Run(fmt.Sprintf("type%d/%d/%s", piType, blockSize, history), func(t *testing.T) {
					l := open(t, memoryPath(t), Options{Size: 8 * int64(blockSize), BlockSize: blockSize, PIType: &piType})
					if history != "fresh" {
						mustWrite(t, l, 0, 8, 1)
					}
					w := randomRun(l, lba, blocks, 2)
					if history == "unprotecting" {
						w.tuples = ones(len(w.tuples))
					}
					old := mustRead(t, l, 0, 8)
					for _, s := range stopsOf(t, l, lba, w) {
						want := run{slices.Clone(old.data), slices.Clone(old.tuples)}
						copy(want.data[lba*blockSize:], w.data[:s.landed*blockSize])
						copy(want.tuples[lba*pi.TupleLen:], w.tuples[:s.landed*pi.TupleLen])
						if got := mustRead(t, open(t, s.files.restore(t), Options{}), 0, 8); !got.equal(want) {
							t.Errorf("%s: tuples\n% x, want\n% x", s.step, got.tuples, want.tuples)
						}
					}
				})
			}
		}
	}
}

// interrupted returns the files of a LUN that died with the new data of blocks
// 0 and 1 in place and their old tuples.
func interrupted(t *testing.T) (files snapshot, old, w run) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	old, w = mustWrite(t, l, 0, 2, 1), randomRun(l, 0, 2, 2)
	stops := stopsOf(t, l, 0, w)
	return stops[slices.IndexFunc(stops, func(s stop) bool { return s.landed == 2 })].files, old, w
}

func TestBlockThatFitsNeitherTupleStaysBad(t *testing.T) {
	files, old, w := interrupted(t)
	files["disk.img"][600] ^= 1
	l := open(t, files.restore(t), Options{})
	if got := mustRead(t, l, 0, 2).tuples; !bytes.Equal(got, slices.Concat(w.tuples[:8], old.tuples[8:])) || l.Repaired() != 1 {
		t.Errorf("tuples % x, %d repaired", got, l.Repaired())
	}
}

func TestIntentEntryIsReplayedOnlyOnce(t *testing.T) {
	files, _, _ := interrupted(t)
	path := files.restore(t)
	check(t, open(t, path, Options{}).Close())
	patch(t, path+tuplesSuffix, 0, []byte("spoiled!"))
	if got := mustRead(t, open(t, path, Options{}), 0, 1).tuples; string(got) != "spoiled!" {
		t.Errorf("the tuple became % x", got)
	}
}

func TestFinishedWriteLeavesNoIntentEntry(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	mustWrite(t, l, 0, 2, 1)
	if entries := parseIntent(contents(t, l.path+intentSuffix), 2); len(entries) != 0 {
		t.Errorf("entries %v", entries)
	}
}

// A power failure can leave the entry of a write that was since overwritten.
func TestStaleIntentEntryNeverReplacesAGoodTuple(t *testing.T) {
	files, _, w := interrupted(t)
	newer := slices.Clone(w.tuples)
	newer[3], newer[11] = 9, 9 // the same data under another application tag
	files["disk.img.protection"] = newer
	if got := mustRead(t, open(t, files.restore(t), Options{}), 0, 2).tuples; !bytes.Equal(got, newer) {
		t.Errorf("tuples % x, want % x", got, newer)
	}
}

func TestDamagedIntentFileChangesNoTuple(t *testing.T) {
	files, old, _ := interrupted(t)
	for _, intent := range [][]byte{nil, ones(intentFileLen + 1), files["disk.img.intent"][:20], {7: 2, 15: 1, 31: 0}} {
		files["disk.img.intent"] = intent
		if got := mustRead(t, open(t, files.restore(t), Options{}), 0, 2).tuples; !bytes.Equal(got, old.tuples) {
			t.Errorf("with %d bytes of intent: tuples % x", len(intent), got)
		}
	}
}

const (
	writerEnv    = "STORE_TEST_WRITER"
	writerBlocks = 512
)

// writeUntilKilled is the child of TestRealKillsLeaveNoBadBlock. It prints a
// byte for each write of its first writer, and dies with its pipe.
func writeUntilKilled(path string) {
	l, err := Open(path, Options{})
	if err != nil {
		panic(err)
	}
	write := func(lba uint64, progress io.Writer) {
		runs := [2]run{randomRun(l, lba, writerBlocks/2, 1), randomRun(l, lba, writerBlocks/2, 2)}
		for i := 0; ; i++ {
			if err := l.Write(lba, runs[i%2].data, runs[i%2].tuples); err != nil {
				panic(err)
			}
			fmt.Fprint(progress, ".")
		}
	}
	go write(writerBlocks/2, io.Discard)
	go write(writerBlocks/4, io.Discard)
	write(0, os.Stdout)
}

// It kills until enough kills have landed between a block and its tuple.
func TestRealKillsLeaveNoBadBlock(t *testing.T) {
	path := memoryPath(t)
	check(t, open(t, path, Options{Size: writerBlocks * 512}).Close())
	for kills, hits := 0, 0; hits < 5; kills++ {
		if kills == 1000 {
			t.Fatalf("only %d of %d kills needed a repair", hits, kills)
		}
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env, child.Stderr = append(os.Environ(), writerEnv+"="+path), os.Stderr
		progress, err := child.StdoutPipe()
		check(t, err)
		check(t, child.Start())
		_, err = io.ReadFull(progress, make([]byte, 20))
		check(t, err)
		check(t, child.Process.Kill())
		_ = child.Wait() // it reports the signal

		l := open(t, path, Options{})
		r := mustRead(t, l, 0, writerBlocks)
		if result := pi.Verify(l.params(0), r.data, r.tuples); !result.OK() {
			t.Fatalf("after kill %d: %+v", kills, result.First)
		}
		hits += min(l.Repaired(), 1)
		check(t, l.Close())
	}
}
