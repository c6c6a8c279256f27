package vhostblk_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
)

func TestDataComesBackAndIsStagedOnlyIfASystemCallCouldFault(t *testing.T) {
	for _, s := range []setup{{}, {tcp: true, target: clienttest.Options{BlockSize: 4096}}, {tcp: true, target: clienttest.Options{NoPI: true}}} {
		r := start(t, s)
		for _, unsealed := range []bool{false, true} {
			g := r.boot(vhostclient.Config{Unsealed: unsealed}, vhostclient.BlkUsual)
			for i, piece := range []int{4096, 1000, 1 << 20} {
				data := random(byte(i), 68<<10)
				out := r.seen(g, command{Type: write, Sector: 8, Out: data, Piece: piece})
				r.expectStored(8, data)
				back, err := g.Do(command{Type: read, Sector: 8, In: len(data), Piece: piece})
				if err != nil || !bytes.Equal(back.Data.Bytes, data) || back.Written != len(data)+1 {
					t.Fatalf("%+v, pieces of %d: %v; %d bytes were written", s, piece, err, back.Written)
				}
				if staged := unsealed && s.target.NoPI; (out.Buf != nil) != staged || (r.last.Load().Buf != nil) != staged {
					t.Errorf("%+v, unsealed %v: want staging %v", s, unsealed, staged)
				}
			}
			g.Close()
		}
	}
}

func TestDescriptorsMayCutARequestAnywhere(t *testing.T) {
	r := start(t, setup{})
	g, data := r.linux(), random(1, 1024)
	part := func(s span, from, to int) span { return span{Addr: s.Addr + uint64(from), Bytes: s.Bytes[from:to]} }
	req := g.Prepare(command{})
	all := g.Alloc(16 + 1024 + 1)
	copy(all.Bytes, slices.Concat(vhostclient.Words(write, 3), data))
	req.Status = part(all, 1040, 1041)
	must(t, req.Lay([]span{part(all, 0, 5), part(all, 5, 1040)}, []span{req.Status}).Start().Wait())
	r.expectStored(3, data)

	clear(all.Bytes[16:])
	all.Bytes[0] = read
	if must(t, req.Lay([]span{part(all, 0, 16)}, []span{part(all, 16, 1041)}).Start().Wait()); !bytes.Equal(all.Bytes[16:1040], data) {
		t.Error("a read that shares a descriptor with its status has other data")
	}
}

func TestABadRequestFailsByItself(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{BlockSize: 4096}})
	g, page := r.linux(), random(1, 4096)
	const end = diskSize / 512
	twoRanges := vhostclient.BlkRange(discard, 0, 8, 0)
	twoRanges.Out = bytes.Repeat(twoRanges.Out, 2)
	must(t, g.Write(0, page))
	for name, c := range map[string]command{
		"past the end":           {Type: read, Sector: end - 8, In: 8192},
		"an offset that wraps":   {Type: write, Sector: 1 << 55, Out: make([]byte, 4096)},
		"the last sector":        {Type: read, Sector: math.MaxUint64, In: 4096},
		"a part of a block":      {Type: write, Out: make([]byte, 512)},
		"inside a block":         {Type: write, Sector: 1, Out: make([]byte, 4096)},
		"a read with data":       {Type: read, Out: page, In: 4096},
		"a write with room":      {Type: write, Out: make([]byte, 4096), In: 4096},
		"no range":               {Type: zero},
		"two ranges":             twoRanges,
		"a range past the end":   vhostclient.BlkRange(zero, 0, end+8, 0),
		"a range that wraps":     vhostclient.BlkRange(discard, 1<<55, 8, 0),
		"a range inside a block": vhostclient.BlkRange(zero, 0, 1, 0),
	} {
		expect(t, g, name, c, vhostclient.ErrIO)
	}
	for name, c := range map[string]command{
		"a SCSI command":        {Type: 2, Out: page},
		"a secure erase":        vhostclient.BlkRange(14, 0, 8, 0),
		"a discard with a flag": vhostclient.BlkRange(discard, 0, 8, 1),
		"an unknown flag":       vhostclient.BlkRange(zero, 0, 8, 2),
	} {
		expect(t, g, name, c, vhostclient.ErrUnsupported)
	}
	expect(t, g, "an empty write", command{Type: write}, nil)
	r.expectStored(0, page)
}

func TestASpoiledBlockIsAnIOError(t *testing.T) {
	r := start(t, setup{})
	g := r.linux()
	must(t, errors.Join(g.Write(0, random(1, 4096)), r.target.Corrupt(5)))
	if req, err := g.Do(command{Type: read, In: 4096}); !errors.Is(err, vhostclient.ErrIO) || req.Written != 1 || r.Stats().PIErrors != 1 {
		t.Errorf("%v, with %d bytes and %d PI errors", err, req.Written, r.Stats().PIErrors)
	}
	must(t, g.Read(0, make([]byte, 5*512)))
}

func TestDiscardAndZeroingTakeTheirRange(t *testing.T) {
	r := start(t, setup{})
	g, data := r.linux(), random(1, 64<<10)
	for _, c := range []struct {
		kind, flags uint32
		op          block.Op
		noHole      bool
	}{{discard, 0, block.OpTrim, false}, {zero, 0, block.OpWriteZeroes, true}, {zero, 1, block.OpWriteZeroes, false}} {
		must(t, g.Write(0, data))
		if got := r.seen(g, vhostclient.BlkRange(c.kind, 16, 32, c.flags)); got.Op != c.op || got.NoHole != c.noHole {
			t.Errorf("%+v became %+v", c, got)
		}
		r.expectStored(0, slices.Concat(data[:16*512], make([]byte, 32*512), data[48*512:]))
	}
}

func TestAReadOnlyDiskSaysSoAndTakesNoWrite(t *testing.T) {
	r := start(t, setup{login: connect.Options{ReadOnly: true}})
	g := r.linux()
	const all = vhostclient.BlkReadOnly | vhostclient.BlkDiscard | vhostclient.BlkWriteZeroes
	if features := g.Conn.Get(vhostclient.GetFeatures, nil); features&all != vhostclient.BlkReadOnly {
		t.Errorf("the features are %#x", features)
	}
	for _, c := range []command{{Type: write, Out: random(1, 512)}, vhostclient.BlkRange(discard, 0, 8, 0), vhostclient.BlkRange(zero, 0, 8, 0)} {
		expect(t, g, fmt.Sprint("type ", c.Type), c, vhostclient.ErrIO)
	}
	must(t, errors.Join(g.Flush(), g.Read(0, make([]byte, 512))))
	r.expectStored(0, make([]byte, 512))
}

func TestQueuesShareOutTheSessions(t *testing.T) {
	r := start(t, setup{login: connect.Options{Queues: 2}})
	g, lanes := r.boot(vhostclient.Config{Queues: 3}, vhostclient.BlkUsual), make(chan int, 1)
	r.onSubmit.Store(new(func(lane int, req *block.Request) {
		lanes <- lane
		r.release(req)
	}))
	for queue := range 3 {
		for _, c := range []command{{Type: read, In: 512, Queue: queue}, {Type: vhostclient.BlkTypeFlush, Queue: queue}} {
			if expect(t, g, "a request", c, nil); <-lanes != queue%2 {
				t.Errorf("queue %d has used the other session", queue)
			}
		}
	}
}

func TestAStagedRequestWaitsForTheArena(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{NoPI: true}})
	g, data := r.boot(vhostclient.Config{Unsealed: true}, vhostclient.BlkUsual), random(1, 4096)
	all := r.TryBorrow(48 << 20)
	id := g.Prepare(command{Type: vhostclient.BlkTypeGetID, In: 20})
	first, second := g.Prepare(command{Type: write, Out: data}), g.Prepare(command{Type: write, Sector: 8, Out: data})
	id.Status.Bytes[0], first.Status.Bytes[0] = 0xff, 0xff
	g.Rings[0].Offer(0, 1) // in one batch, so that the answer to the first comes once the second has stalled
	g.Rings[0].Kick()
	must(t, id.Wait())
	second.Start()
	if writes := r.Stats().Writes; writes != 0 {
		t.Errorf("%d writes have run without memory", writes)
	}
	r.Return(all)
	must(t, errors.Join(first.Wait(), second.Wait()))
	r.expectStored(0, slices.Concat(data, data))
}

// The Disk is left out, because 32 MiB take long under the race detector.
func TestAStagedRequestAboveTheLargestBufferGoesInPieces(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{NoPI: true, Size: 64 << 20}})
	g, pieces := r.boot(vhostclient.Config{Unsealed: true}, vhostclient.BlkUsual), make(chan string, 2)
	r.onSubmit.Store(new(func(_ int, req *block.Request) {
		pieces <- fmt.Sprint(req.Off, req.Size, req.Buf[0])
		complete(req, nil)
	}))
	req := g.Prepare(command{Type: write, Sector: 2})
	body, tail := g.Alloc(1<<20), g.Alloc(512)
	body.Bytes[0], tail.Bytes[0] = 7, 9
	must(t, req.Lay(slices.Concat([]span{req.Header}, slices.Repeat([]span{body}, 32), []span{tail}), []span{req.Status}).Start().Wait())
	if first, second := <-pieces, <-pieces; first != fmt.Sprint(1024, 32<<20, 7) || second != fmt.Sprint(1024+32<<20, 512, 9) {
		t.Errorf("the pieces are %q and %q", first, second)
	}
	le.PutUint64(req.Header.Bytes[8:], 32<<20/512) // only its first piece would fit
	if err := req.Start().Wait(); !errors.Is(err, vhostclient.ErrIO) || len(pieces) > 0 {
		t.Errorf("past the end: %v, after %d pieces", err, len(pieces))
	}
}

func TestSteadyRequestsMakeNoAllocation(t *testing.T) {
	for _, noPI := range []bool{false, true} {
		r := start(t, setup{target: clienttest.Options{NoPI: noPI}})
		g := r.boot(vhostclient.Config{Unsealed: true}, vhostclient.BlkUsual)
		requests := []*vhostclient.BlkRequest{g.Prepare(command{Type: write, Out: random(1, 16<<10)}), g.Prepare(command{Type: read, In: 16 << 10})}
		if n := testing.AllocsPerRun(50, func() {
			for _, req := range requests {
				must(t, req.Start().Wait())
			}
		}); n != 0 {
			t.Errorf("without PI %v: a write and a read make %v allocations", noPI, n)
		}
	}
}
