package lun_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/blocktest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func list(segments ...[]byte) block.List { return block.List{Segments: segments} }

// rampTuples returns tuples for so many blocks of ramp, with application tag 0x1234.
func rampTuples(lba, blocks int) (tuples []byte) {
	for i := range blocks {
		tuples = be.AppendUint32(append(tuples, 0x4f, 0x10, 0x12, 0x34), uint32(lba+i))
	}
	return tuples
}

// scattered returns a request for blocks of ramp and these tuples, both in pieces.
func scattered(op block.Op, lba int, tuples []byte) block.Request {
	random, size := rand.New(rand.NewPCG(2, 2)), len(tuples)/pi.TupleLen*512
	pieces := func(content []byte) (l block.List) {
		for len(l.Segments) < 5 {
			l = blocktest.Scatter(random, make([]byte, blocktest.Room(len(content))), len(content))
		}
		if op == block.OpWrite {
			blocktest.Fill(l, content)
		}
		return l
	}
	return block.Request{Op: op, Off: int64(lba) * 512, Size: int64(size), Data: pieces(ramp(size)), PI: block.Protection{Tuples: pieces(tuples)}}
}

func (d *device) wantRamp(t *testing.T, lba int, tuples []byte) {
	t.Helper()
	d.set(func() {
		for i, tuple := range slices.Collect(slices.Chunk(tuples, pi.TupleLen)) {
			if got := d.block(uint64(lba + i)); !bytes.Equal(got, append(ramp(512), tuple...)) {
				t.Errorf("LBA %d is wrong; its tuple is % x", lba+i, got[512:])
			}
		}
	})
}

func TestOneChainOfBuffersServesAsBothLists(t *testing.T) {
	dev := newDevice()
	chain := slices.Collect(slices.Chunk(slices.Concat(make([]byte, 59), rampTuples(7, 3), ramp(3*512), []byte("response")), 13))
	must(t, block.Do(open(t, dev), block.Request{
		Op: block.OpWrite, Off: 7 * 512, Size: 3 * 512,
		Data: block.List{Segments: chain, Offset: 59 + 24},
		PI:   block.Protection{Tuples: block.List{Segments: chain, Offset: 59}},
	}))
	dev.wantRamp(t, 7, rampTuples(7, 3))
}

func TestWrongTupleInTheLastCommandKeepsTheFirstFromLeaving(t *testing.T) {
	for at, want := range map[int]lun.PIError{
		1: {Field: pi.FieldGuard, Expected: 0x4f10, Actual: 0x4f11},
		3: {Field: pi.FieldAppTag, Expected: 0x1234, Actual: 0x1235},
		7: {Field: pi.FieldRefTag, Expected: 119, Actual: 118},
	} {
		dev := newDevice()
		dev.maxBlocks = 4
		d, tuples := open(t, dev), rampTuples(100, 20)
		tuples[19*pi.TupleLen+at] ^= 1
		r := scattered(block.OpWrite, 100, tuples)
		r.PI.AppTag, r.PI.AppMask = 0x1234, 0xffff
		err := block.Do(d, r)
		want.LBA, want.HasValues, want.Write, want.OnArrival = 119, true, true, true
		if got, ok := errors.AsType[*lun.PIError](err); !ok || *got != want || !errors.Is(err, block.ErrProtection) {
			t.Fatalf("error %v, want %v", err, &want)
		}
		if cdbs, e := dev.commands(), <-d.events; len(cdbs) > 0 || e.Kind != lun.EventPIError || d.Stats().PIErrors != 1 || d.Stats().PIErrorsOnArrival != 1 {
			t.Errorf("sent % x, with event %v and counters %+v", cdbs, e, d.Stats())
		}
	}
}

func TestOnlyBlocksWithTheCallersTuplesCountAsTheCallers(t *testing.T) {
	d := open(t, newDevice())
	must(t, block.Do(d, scattered(block.OpWrite, 0, rampTuples(0, 3))))
	must(t, block.Do(d, scattered(block.OpRead, 0, rampTuples(0, 2))))
	must(t, block.Do(d, block.Request{Op: block.OpRead, Size: 512, Buf: make([]byte, 512)}))
	if block.Do(d, scattered(block.OpWrite, 0, rampTuples(1, 1))) == nil || d.Stats().PIBlocksFromCaller != 5 {
		t.Errorf("counters %+v", d.Stats())
	}
}

func TestWrongTupleForAClosedDiskIsOnlyRefused(t *testing.T) {
	d := open(t, newDevice())
	must(t, d.Close(t.Context()))
	if err := block.Do(d, scattered(block.OpWrite, 0, rampTuples(1, 1))); !errors.Is(err, block.ErrShutdown) {
		t.Errorf("error %v", err)
	}
}

// The values of the PROTECT field are as LIO reads them.
func TestIgnoredChecksAreLeftOutAtBothEnds(t *testing.T) {
	for _, tc := range []struct {
		piType  pi.Type
		ignore  pi.Field
		wrong   []int // bytes of a tuple
		protect byte
	}{
		{pi.Type1, 0, nil, 1},
		{pi.Type1, pi.FieldAppTag, []int{3}, 1},
		{pi.Type1, pi.FieldGuard, []int{0}, 2},
		{pi.Type1, pi.FieldRefTag, []int{7}, 4},
		{pi.Type1, pi.FieldGuard | pi.FieldRefTag, []int{0, 7}, 3},
		{pi.Type1, pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag, []int{0, 3, 7}, 3},
		{pi.Type3, 0, []int{7}, 1},
		{pi.Type3, pi.FieldGuard, []int{0, 7}, 3},
	} {
		dev := newDevice()
		dev.piType = tc.piType
		d, tuples := open(t, dev), rampTuples(0, 2)
		for _, at := range tc.wrong {
			tuples[pi.TupleLen+at] ^= 1
		}
		for _, op := range []block.Op{block.OpWrite, block.OpRead} {
			r := scattered(op, 0, tuples)
			r.PI.AppTag, r.PI.AppMask, r.PI.Ignore = 0x1234, 0xffff, tc.ignore
			must(t, block.Do(d, r))
			if got, cdb := blocktest.Gather(r.PI.Tuples, len(tuples)), dev.commands()[0]; !bytes.Equal(got, tuples) || cdb[1]>>5 != tc.protect {
				t.Errorf("%+v: CDB % x, tuples % x", tc, cdb, got)
			}
		}
	}
}

func TestReadComparesTheApplicationTagUnderItsMask(t *testing.T) {
	dev := newDevice()
	dev.piType = pi.Type2
	d := open(t, dev)
	must(t, block.Do(d, scattered(block.OpWrite, 9, rampTuples(9, 2))))
	r := scattered(block.OpRead, 9, rampTuples(9, 2))
	r.PI.AppTag, r.PI.AppMask = 0x12ee, 0xff00
	must(t, block.Do(d, r))
	if cdb := dev.commands()[1]; string(cdb[20:28]) != "\x00\x00\x00\x09\x12\xee\xff\x00" {
		t.Errorf("the tags of the CDB are % x", cdb[20:28])
	}
	r.PI.AppMask = 0xfff0
	if bad, ok := errors.AsType[*lun.PIError](block.Do(d, r)); !ok || bad.Field != pi.FieldAppTag || bad.LBA != 9 {
		t.Errorf("error %v", bad)
	}
}

func TestTuplesAreRefusedWithoutPI(t *testing.T) {
	for mode, piType := range map[lun.PIMode]pi.Type{lun.PIOff: pi.Type1, lun.PIAuto: pi.None} {
		dev := newDevice()
		dev.piType = piType
		d := open(t, dev, func(c *lun.Config) { c.PI = mode })
		for _, op := range []block.Op{block.OpWrite, block.OpRead} {
			err := block.Do(d, scattered(op, 0, rampTuples(0, 1)))
			if !errors.Is(err, block.ErrInvalid) || !errors.Is(err, lun.ErrNoPI) || len(dev.commands()) > 0 || d.Geometry().PIType != pi.None {
				t.Errorf("mode %d, operation %d: error %v", mode, op, err)
			}
		}
	}
}

func TestMalformedListsNeverLeave(t *testing.T) {
	dev := newDevice()
	d, data, tuples := open(t, dev), ramp(512), block.Protection{Tuples: list(rampTuples(0, 1))}
	for name, r := range map[string]block.Request{
		"no memory":             {},
		"a buffer and a list":   {Buf: data, Data: list(data)},
		"a short list":          {Data: list(data[:500], nil, data[:11])},
		"an offset too far":     {Data: block.List{Segments: [][]byte{data}, Offset: 1}},
		"the largest offset":    {Data: block.List{Segments: [][]byte{data}, Offset: math.MaxInt}},
		"a negative offset":     {Data: block.List{Segments: [][]byte{data}, Offset: -1}},
		"too many segments":     {Data: list(append(make([][]byte, d.Geometry().MaxSegments), data)...)},
		"short tuples":          {Buf: data, PI: block.Protection{Tuples: list(data[:7])}},
		"checks without tuples": {Buf: data, PI: block.Protection{AppMask: 1}},
		"a tag without a mask":  {Buf: data, PI: block.Protection{Tuples: tuples.Tuples, AppTag: 7}},
		"an unknown field":      {Buf: data, PI: block.Protection{Tuples: tuples.Tuples, Ignore: 0x80}},
		"tuples for zeroes":     {Op: block.OpWriteZeroes, PI: tuples},
	} {
		r.Size = 512
		if err := block.Do(d, r); !errors.Is(err, block.ErrInvalid) || len(dev.commands()) > 0 {
			t.Errorf("%s: error %v", name, err)
		}
	}
}

func TestRepeatedCommandsKeepTheirPiecesAndTuples(t *testing.T) {
	for name, fault := range map[string]answer{
		"busy":              {Status: scsi.StatusBusy},
		"a lost cache":      poweredOn, // after which the whole write starts again
		"a lost connection": unanswered,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := newDevice()
				dev.maxBlocks = 4
				f := newFabric(dev, "1")
				d, tuples := f.open(t), rampTuples(50, 18)
				for _, op := range []block.Op{block.OpWrite, block.OpRead} {
					switch {
					case op == block.OpRead:
						dev.script(0x88, fault, fault)
					case fault.Sense.Code == poweredOn.Sense.Code:
						dev.script(0x8a, answer{}, fault) // the first is acknowledged, and is gone
					default:
						dev.script(0x8a, fault, fault)
					}
					r := scattered(op, 50, tuples)
					done := block.Start(d, r)
					time.Sleep(time.Second)
					f.ports[0].setDown(false)
					must(t, <-done)
					dev.wantRamp(t, 50, tuples)
					if !bytes.Equal(blocktest.Gather(r.Data, 18*512), ramp(18*512)) || !bytes.Equal(blocktest.Gather(r.PI.Tuples, len(tuples)), tuples) {
						t.Errorf("after operation %d, the caller's memory is wrong", op)
					}
					time.Sleep(time.Minute)
				}
			})
		})
	}
}

func TestErrorsKeepTheirKind(t *testing.T) {
	kinds := []error{block.ErrReadOnly, block.ErrNoSpace, block.ErrShutdown, block.ErrInvalid, block.ErrProtection, block.ErrReservation, block.ErrMedium, block.ErrTransport}
	for want, refusal := range map[error]answer{
		block.ErrReadOnly:    {Sense: scsi.Sense{Key: 7, Code: 0x2700}},
		block.ErrNoSpace:     {Sense: scsi.Sense{Key: 7, Code: 0x2707}},
		block.ErrProtection:  {Sense: scsi.Sense{Key: 0xb, Code: 0x1001}},
		block.ErrReservation: {Status: 0x18},
		block.ErrMedium:      {Sense: scsi.Sense{Key: 3, Code: 0x0c00}},
		block.ErrTransport:   {Sense: scsi.Sense{Key: 2, Code: 0x040b}}, // the only path is on standby
		nil:                  {Sense: scsi.Sense{Key: 4, Code: 0x4400}},
	} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			d := open(t, dev)
			dev.set(func() { dev.intercept = func(r *request) (answer, bool) { return refusal, r.CDB[0] == 0x8a } })
			err := d.write(0, ramp(512))
			for _, kind := range kinds {
				if err == nil || errors.Is(err, kind) != errors.Is(kind, want) {
					t.Errorf("want the kind %v, but errors.Is(%v, %v) is %t", want, err, kind, errors.Is(err, kind))
				}
			}
		})
	}
}

func TestRecoveryTimeoutIsAnErrorOfTheTransport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		d := f.open(t, func(c *lun.Config) { c.RecoveryTimeout = time.Second })
		f.ports[0].setDown(true)
		synctest.Wait()
		if err := d.write(0, ramp(512)); !errors.Is(err, block.ErrTransport) {
			t.Errorf("error %v", err)
		}
	})
}

func TestGeometryHasTheLUNsLimitsInBytes(t *testing.T) {
	dev := newDevice()
	dev.thin, dev.piType = true, pi.Type3
	dev.intercept = func(r *request) (answer, bool) {
		switch fmt.Sprintf("%x", r.CDB[:3]) {
		case "9e1000":
			return answer{Data: append([]byte{6: 0xff, 7: 0xff, 10: 2, 12: 0x05, 13: 3, 14: 0xc0}, make([]byte, 17)...)}, true
		case "1201b0":
			return page(0xb0, []byte{3: 16, 7: 200, 11: 96, 18: 1, 23: 1, 27: 32, 28: 0x80, 31: 7, 59: 0}...), true
		}
		return answer{}, false
	}
	want := block.Geometry{
		Size: 32 << 20, BlockSize: 512, Trim: true, WriteZeroes: true, PIType: pi.Type3, MaxSegments: 16384,
		PhysicalBlockSize: 4096, OptimalGranularity: 16 * 512, OptimalTransfer: 96 * 512,
		MaxTransfer: 128 * 512, MaxTrim: 256 * 512, TrimGranularity: 32 * 512, TrimAlignment: 7 * 512,
		Extents: true, FastZero: true,
	}
	if got := open(t, dev).Geometry(); got != want {
		t.Errorf("Geometry() = %+v", got)
	}
}
