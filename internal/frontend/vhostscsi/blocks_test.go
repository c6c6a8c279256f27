package vhostscsi_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// protected returns the CDB that Linux would send to a LUN of that type.
func protected(piType pi.Type, rw scsi.RW) scsi.CDB {
	if rw.RefTag = uint32(rw.LBA); piType == pi.Type2 {
		return rw.CDB32()
	}
	return rw.CDB16()
}

func TestTheGuestsTuplesReachTheMediumAndComeBack(t *testing.T) {
	for _, s := range []setup{
		{}, {tcp: true},
		{target: clienttest.Options{PIType: pi.Type2}},
		{target: clienttest.Options{PIType: pi.Type3, BlockSize: 4096}},
	} {
		for _, unsealed := range []bool{false, true} {
			t.Run(fmt.Sprint(s.target.PIType, s.tcp, unsealed), func(t *testing.T) {
				r := start(t, s)
				g, geometry := r.boot(vhostclient.Config{Unsealed: unsealed}, withPI), r.Geometry()
				data := random(1, 1<<20+8192) // it takes several commands, and crosses into the second region
				tuples := r.tuplesOf(7, data)
				rw := scsi.RW{Write: true, Protect: scsi.ProtectAll, LBA: 7, Blocks: uint32(len(data) / geometry.BlockSize)}
				expect(t, g, "write", command{CDB: protected(geometry.PIType, rw), Out: data, OutTuples: tuples, Piece: 1001}, nil)
				r.expectStored(7, data[:8192], tuples[:8192/geometry.BlockSize*8])

				rw.Write = false
				got, err := g.Do(command{CDB: protected(geometry.PIType, rw), In: len(data), InTuples: len(tuples), Piece: 3001})
				must(t, err)
				if !bytes.Equal(got.Received(), data) || !bytes.Equal(got.Tuples.Bytes, tuples) || got.Written != 108+len(tuples)+len(data) {
					t.Errorf("other data or tuples came back, in %d bytes", got.Written)
				}
			})
		}
	}
}

func TestOnlyAReadIntoSealedMemoryUsesTheGuestsOwnList(t *testing.T) {
	for _, unsealed := range []bool{false, true} {
		r := start(t, setup{})
		g := r.boot(vhostclient.Config{Unsealed: unsealed}, withPI)
		for _, c := range []command{{CDB: cdb(0x28, 0x20, 0, 0, 0, 0, 0, 0, 1), In: 512, InTuples: 8}, {CDB: cdb(0x2a, 0, 0, 0, 0, 0, 0, 0, 1), Out: random(1, 512)}} {
			held, pending := r.hold(), g.Prepare(c).Start()
			req := <-held
			if direct := req.Buf == nil; direct != (c.In > 0 && !unsealed) {
				t.Errorf("unsealed %v, operation %d: the guest's list is used: %v", unsealed, req.Op, direct)
			}
			r.release(req)
			must(t, pending.Wait())
		}
		g.Close()
	}
}

func TestEachSizeOfCDBNamesTheSameBlocks(t *testing.T) {
	_, g := usual(t)
	for i, write := range [][]byte{
		{0x0a, 0, 0x01, 0x02, 2, 0},
		{0x2a, 0, 0, 0, 0x01, 0x02, 0, 0, 2, 0},
		{0xaa, 0, 0, 0, 0x01, 0x02, 0, 0, 0, 2, 0, 0},
		{0x8a, 0, 0, 0, 0, 0, 0, 0, 0x01, 0x02, 0, 0, 0, 2, 0, 0},
	} {
		data, got := random(byte(i), 1024), make([]byte, 1024)
		expect(t, g, "write", command{CDB: cdb(write...), Out: data}, nil)
		must(t, g.Read(0x102, 512, got, nil))
		write[0] &^= 0x02
		read, err := g.Do(command{CDB: cdb(write...), In: 1024})
		if err != nil || !bytes.Equal(got, data) || !bytes.Equal(read.Received(), data) {
			t.Errorf("the CDBs of %d bytes move other data: %v", len(write), err)
		}
	}
}

func TestAWrongTupleIsRefusedByItsFieldAndChangesNothing(t *testing.T) {
	r := start(t, setup{target: clienttest.Options{PIType: pi.Type2}})
	g := r.boot(vhostclient.Config{}, withPI)
	rw := scsi.RW{Write: true, Protect: scsi.ProtectAll, LBA: 9, Blocks: 2, AppTag: 0x1234, AppMask: 0xffff}
	old, data := random(1, 1024), random(2, 1024)
	expect(t, g, "good", command{CDB: protected(pi.Type2, rw), Out: old, OutTuples: r.tuplesOf(9, old)}, nil)
	for at, code := range map[int]scsi.Code{8: 0x1001, 10: 0x1002, 15: 0x1003} {
		tuples := r.tuplesOf(9, data)
		tuples[at] ^= 1
		expect(t, g, fmt.Sprint("byte ", at), command{CDB: protected(pi.Type2, rw), Out: data, OutTuples: tuples}, sense(0xb, code))
	}
	r.expectStored(9, old, r.tuplesOf(9, old))

	rw.RefTag = 10
	expect(t, g, "a reference tag that is not the LBA", command{CDB: rw.CDB32(), Out: data, OutTuples: r.tuplesOf(10, data)}, invalidField)
	expect(t, g, "a short CDB", command{CDB: rw.CDB16(), Out: data, OutTuples: r.tuplesOf(9, data)}, invalidOpcode)
	expect(t, g, "a tag for us to insert", command{CDB: protected(pi.Type2, rw), Out: data}, invalidField)
}

// The table is that of SBC-3 for RDPROTECT and WRPROTECT.
func TestTheProtectFieldSaysWhatIsChecked(t *testing.T) {
	r, g := usual(t)
	data := random(1, 512)
	for protect, checks := range map[scsi.Protect]struct{ guard, refTag bool }{1: {true, true}, 2: {false, true}, 3: {}, 4: {true, false}, 5: {true, true}} {
		for at, checked := range map[int]bool{0: checks.guard, 7: checks.refTag} {
			var want error
			if checked {
				want = sense(0xb, map[int]scsi.Code{0: 0x1001, 7: 0x1003}[at])
			}
			tuples := r.tuplesOf(3, data)
			tuples[at] ^= 1
			what := fmt.Sprintf("protect %d, byte %d", protect, at)
			write, read := scsi.RW{Write: true, Protect: protect, LBA: 3, Blocks: 1}, scsi.RW{Protect: protect, LBA: 3, Blocks: 1}
			expect(t, g, what, command{CDB: write.CDB16(), Out: data, OutTuples: tuples}, want)
			write.Protect = scsi.ProtectUnchecked
			expect(t, g, what, command{CDB: write.CDB16(), Out: data, OutTuples: tuples}, nil)
			r.expectStored(3, data, tuples)
			expect(t, g, what+", read", command{CDB: read.CDB16(), In: 512, InTuples: 8}, want)
			expect(t, g, what+", read without tuples", command{CDB: read.CDB16(), In: 512}, want)
		}
	}
}

func TestASpoiledBlockFailsItsReadWhole(t *testing.T) {
	r, g := usual(t)
	data := random(1, 4096)
	must(t, g.Write(8, 512, data, r.tuplesOf(8, data)))
	must(t, r.target.Corrupt(13))
	got, err := g.Do(command{CDB: scsi.RW{Protect: 1, LBA: 8, Blocks: 8}.CDB16(), In: 4096, InTuples: 64})
	if !errors.Is(err, sense(0xb, 0x1001)) || len(got.Received()) != 0 {
		t.Errorf("got %v, and %d bytes", err, len(got.Received()))
	}
}

func TestAWriterThatChangesItsBufferLeavesNoBadBlock(t *testing.T) {
	for _, s := range []setup{{}, {tcp: true}} {
		r := start(t, s)
		g := r.boot(vhostclient.Config{}, withPI)
		const blocks, rounds = 128, 32
		data := random(1, blocks*512)
		for round := range uint64(rounds) {
			write := command{CDB: scsi.RW{Write: true, LBA: round * blocks, Blocks: blocks}.CDB16(), Out: data}
			if round%2 == 1 {
				write.CDB, write.OutTuples = scsi.RW{Write: true, Protect: 1, LBA: round * blocks, Blocks: blocks}.CDB16(), r.tuplesOf(round*blocks, data)
			}
			pending, stop, stopped := g.Prepare(write), make(chan struct{}, 1), make(chan struct{})
			scribble := func() {
				defer close(stopped)
				for i := 0; len(stop) == 0 && i < 1<<22; i++ {
					pending.Data.Bytes[i*509%len(data)]++
				}
			}
			mayFail := round%4 == 1
			if round%4 < 2 { // from the start, or only once it is on its way
				go scribble()
				pending.Start()
			} else {
				held := r.hold()
				pending.Start()
				req := <-held
				clear(pending.Tuples.Bytes)
				go scribble()
				r.release(req)
			}
			if err := pending.Wait(); err != nil && (!mayFail || !errors.Is(err, sense(0xb, 0x1001))) {
				t.Fatalf("round %d: %v", round, err)
			}
			stop <- struct{}{}
			<-stopped
		}
		stored, tuples := make([]byte, len(data)), make([]byte, blocks*8)
		for lba := uint64(0); lba < rounds*blocks; lba += blocks {
			must(t, r.ReadUnchecked(t.Context(), lba, stored, tuples))
			if res := pi.Verify(r.Params(lba), stored, tuples); !res.OK() {
				t.Errorf("the scrub from LBA %d finds %+v", lba, res.First)
			}
		}
		if s := r.Stats(); s.Reconnects != 0 || s.Writes < rounds*3/4 {
			t.Errorf("%d reconnects, and %d writes", s.Reconnects, s.Writes)
		}
		g.Close()
	}
}

func TestCommandsBecomeTheseRequests(t *testing.T) {
	r, g := usual(t)
	zeros, unmap := make([]byte, 512), scsi.AppendUnmap(nil, scsi.Range{LBA: 8, Blocks: 16})
	for _, c := range []struct {
		command
		want block.Request
	}{
		{command{CDB: cdb(0x2a, 0x08, 0, 0, 0, 2, 0, 0, 1), Out: zeros}, block.Request{Op: block.OpWrite, FUA: true, Off: 1024, Size: 512}},
		{command{CDB: cdb(0x35, 0x02, 0, 0, 0, 1, 0, 0, 1)}, block.Request{Op: block.OpFlush}},
		{command{CDB: cdb(0x91)}, block.Request{Op: block.OpFlush}},
		{command{CDB: scsi.Unmap(24), Out: unmap}, block.Request{Op: block.OpTrim, Off: 4096, Size: 8192}},
		{command{CDB: cdb(0x41, 0, 0, 0, 0, 1, 0, 0, 3), Out: zeros}, block.Request{Op: block.OpWriteZeroes, NoHole: true, Off: 512, Size: 1536}},
		{command{CDB: scsi.WriteSame{Unmap: true, Blocks: 2}.CDB16(), Out: zeros}, block.Request{Op: block.OpWriteZeroes, Size: 1024}},
		{command{CDB: cdb(0x93, 0x01, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1)}, block.Request{Op: block.OpWriteZeroes, NoHole: true, Size: 512}},
	} {
		held, pending := r.hold(), g.Prepare(c.command).Start()
		got := <-held
		if got.Op != c.want.Op || got.FUA != c.want.FUA || got.NoHole != c.want.NoHole || got.Off != c.want.Off || got.Size != c.want.Size {
			t.Errorf("% x becomes operation %d at %d for %d, FUA %v, NoHole %v", c.CDB.Bytes(), got.Op, got.Off, got.Size, got.FUA, got.NoHole)
		}
		r.release(got)
		must(t, pending.Wait())
	}
}

func TestABadCommandCostsOnlyItself(t *testing.T) {
	r, g := usual(t)
	data, zeros := random(1, 512), make([]byte, 512)
	read, write := scsi.RW{Blocks: 1}.CDB16(), scsi.RW{Write: true, Blocks: 1}.CDB16()
	protectedWrite := scsi.RW{Write: true, Protect: 1, Blocks: 1}.CDB16()
	r.onSubmit.Store(new(func(_ int, req *block.Request) { fail(req, errors.New("it has reached the Disk")) }))
	for what, c := range map[string]struct {
		command
		want error
	}{
		"no blocks":          {command{CDB: scsi.RW{LBA: 5}.CDB16()}, nil},
		"other target":       {command{CDB: write, Out: data, Target: 1}, badTarget},
		"other LUN":          {command{CDB: write, Out: data, LUN: 1}, badTarget},
		"past the end":       {command{CDB: scsi.RW{LBA: diskSize/512 - 1, Blocks: 2}.CDB16(), In: 1024}, outOfRange},
		"LBA that wraps":     {command{CDB: scsi.RW{LBA: 1 << 55, Blocks: 1}.CDB16(), In: 512}, outOfRange},
		"too many blocks":    {command{CDB: scsi.RW{Blocks: 1 << 16}.CDB16(), In: 512}, invalidField},
		"too little data":    {command{CDB: write, Out: data[:511]}, overrun},
		"too little room":    {command{CDB: read, In: 511}, overrun},
		"too much data":      {command{CDB: write, Out: random(1, 520)}, invalidLength},
		"wrong direction":    {command{CDB: read, Out: data}, overrun},
		"too few tuples":     {command{CDB: protectedWrite, Out: data, OutTuples: zeros[:7]}, invalidLength},
		"tuples unasked":     {command{CDB: write, Out: data, OutTuples: zeros[:8]}, invalidLength},
		"reserved protect":   {command{CDB: scsi.RW{Protect: 6, Blocks: 1}.CDB16(), In: 512}, invalidField},
		"32 bytes on type 1": {command{CDB: scsi.RW{Blocks: 1}.CDB32(), In: 512}, invalidOpcode},
		"NACA":               {command{CDB: cdb(0, 0, 0, 0, 0, 0x04)}, invalidField},
		"same, not zeros":    {command{CDB: scsi.WriteSame{Blocks: 1}.CDB16(), Out: data}, invalidParameter},
		"same, with a tuple": {command{CDB: scsi.WriteSame{Protect: 1, Blocks: 1}.CDB16(), Out: zeros, OutTuples: zeros[:8]}, invalidField},
		"same, to the end":   {command{CDB: scsi.WriteSame{}.CDB16(), Out: zeros}, invalidField},
		"unmap of two":       {command{CDB: scsi.Unmap(40), Out: scsi.AppendUnmap(nil, scsi.Range{Blocks: 1}, scsi.Range{Blocks: 1})}, invalidParameter},
		"unmap past the end": {command{CDB: scsi.Unmap(24), Out: scsi.AppendUnmap(nil, scsi.Range{LBA: diskSize / 512, Blocks: 1})}, outOfRange},
		"unmap, cut short":   {command{CDB: scsi.Unmap(4), Out: zeros[:4]}, sense(0x5, 0x1a00)},
	} {
		expect(t, g, what, c.command, c.want)
	}
	for what, spoil := range map[string]func(*vhostclient.Request){
		"more tuples than bytes": func(p *vhostclient.Request) { p.Header.Bytes[22] = 0xff },
		"both directions":        func(p *vhostclient.Request) { p.Table.Bytes[2*16+8]++ },
		"a short header":         func(p *vhostclient.Request) { p.Table.Bytes[8], p.Table.Bytes[16+9] = 58, 0 },
		"data outside":           func(p *vhostclient.Request) { p.Table.Bytes[16+7] = 0x7f },
	} {
		pending := g.Prepare(command{CDB: write, Out: data})
		if spoil(pending); !errors.Is(pending.Start().Wait(), failure) {
			t.Errorf("%s: got %v", what, pending.Err())
		}
	}
	r.onSubmit.Store(nil)
	must(t, g.Write(0, 512, data, nil))
}

func TestAHeaderIsReadOnce(t *testing.T) {
	r, g := usual(t)
	data := random(1, 512)
	held := r.hold()
	pending := g.Prepare(command{CDB: scsi.RW{Write: true, Protect: 1, LBA: 4, Blocks: 1}.CDB16(), Out: data, OutTuples: r.tuplesOf(4, data)}).Start()
	req := <-held
	copy(pending.Header.Bytes, random(2, 59))
	copy(pending.Table.Bytes, random(3, 64))
	r.release(req)
	must(t, pending.Wait())
	r.expectStored(4, data, r.tuplesOf(4, data))
}

func TestWritesThatOutgrowTheArenaWaitTheirTurn(t *testing.T) {
	r, g := usual(t)
	most := r.TryBorrow(47 << 20)
	defer r.Return(most)
	var pending []*vhostclient.Request
	for i := range uint64(6) {
		pending = append(pending, g.Prepare(command{CDB: scsi.RW{Write: true, LBA: i * 1024, Blocks: 1024}.CDB16(), Out: random(byte(i), 512<<10)}))
	}
	for _, p := range pending {
		p.Start()
	}
	for _, p := range pending {
		must(t, p.Wait())
	}
	got := make([]byte, 512<<10)
	if must(t, g.Read(5*1024, 512, got, nil)); !bytes.Equal(got, random(5, 512<<10)) {
		t.Error("the last write has other data")
	}
}

func TestRequestQueuesShareOutTheDisksQueues(t *testing.T) {
	r := start(t, setup{login: connect.Options{Queues: 2}})
	g := r.boot(vhostclient.Config{Queues: vhostclient.FirstRequestQueue + 3}, withPI)
	used := make(chan int, 3)
	r.onSubmit.Store(new(func(lane int, req *block.Request) {
		used <- lane
		r.Disk.Queues()[lane].Submit(req)
	}))
	for queue := range 3 {
		expect(t, g, "read", command{CDB: scsi.RW{Blocks: 1}.CDB16(), In: 512, Queue: queue}, nil)
	}
	if got := []int{<-used, <-used, <-used}; !slices.Equal(got, []int{0, 1, 0}) {
		t.Errorf("the queues use the Disk's %v", got)
	}
}

// The count is the whole process's: the driver's, the Device's, the initiator's and the target's.
// A goroutine or a timer would be in it too.
func TestSteadyIOMakesNoAllocation(t *testing.T) {
	for _, unsealed := range []bool{false, true} {
		r := start(t, setup{})
		g := r.boot(vhostclient.Config{Unsealed: unsealed}, withPI)
		var requests []*vhostclient.Request
		for _, size := range []int{4096, 128 << 10} {
			data, rw := random(1, size), scsi.RW{Protect: 1, Blocks: uint32(size / 512)}
			requests = append(requests, g.Prepare(command{CDB: rw.CDB16(), In: size, InTuples: size / 64}))
			rw.Write = true
			requests = append(requests, g.Prepare(command{CDB: rw.CDB16(), Out: data, OutTuples: r.tuplesOf(0, data)}))
		}
		if n := testing.AllocsPerRun(50, func() {
			for _, p := range requests {
				must(t, p.Start().Wait())
			}
		}); n != 0 {
			t.Errorf("unsealed %v: %v allocations", unsealed, n)
		}
		g.Close()
	}
}
