package iwarp

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

// packing returns a transmitter whose TCP has the MSS that *mss holds, and which counts its questions in *asked.
func packing(mss, asked *int) *transmitter {
	t := new(transmitter)
	t.buf = make([]byte, stageLen)
	t.packer = &packer{ends: make([]int, 0, maxRecords-1), askMSS: func() int { *asked++; return *mss }}
	return t
}

// fill stages seeded messages until the batch is full.
func (t *transmitter) fill(random *rand.Rand) {
	for done := true; done; {
		n := []int{0, 76, 76, 4096, 4160, random.IntN(3000), random.IntN(70000)}[random.IntN(7)]
		m := message{header: header{tagged: n != 76 && random.IntN(4) > 0}, list: [][]byte{huge[:n]}, left: n}
		done = must(t.encode(&m))
	}
}

// starts returns where the FPDUs of the batch start, and where the last ends.
func (t *transmitter) starts() (starts []int) {
	for at := 0; at < t.staged; {
		starts = append(starts, at)
		isMarker := func() bool { return t.markers && (t.origin+at)%512 == 0 }
		if isMarker() {
			at += 4
		}
		for left := (2+int(binary.BigEndian.Uint16(t.buf[at:]))+3)&^3 + 4; left > 0; at += 4 {
			if !isMarker() {
				left -= 4
			}
		}
	}
	return append(starts, t.staged)
}

// RFC 5044, 5.1. TCP starts a segment with each record, and cuts a record at each MSS.
func TestEachTCPSegmentHoldsWholeFPDUs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, markers := range []bool{false, true} {
		var mss, asked int
		tx := packing(&mss, &asked)
		tx.markers = markers
		for batch, size := range []int{1448, 1460, 8948, 1398, 536, 140, 1449, 65483, 1448} {
			mss = size
			tx.fill(random)
			starts, from, segments := tx.starts(), 0, 0
			for _, end := range append(slices.Clone(tx.packer.ends), tx.staged) {
				for ; from < end; from, segments = min(from+mss, end), segments+1 {
					if _, ok := slices.BinarySearch(starts, from); !ok {
						t.Fatalf("MSS %d, markers %v: the segment at %d starts within an FPDU", mss, markers, from)
					}
				}
			}
			if tx.staged < segments*mss*3/4 {
				t.Errorf("MSS %d, markers %v: %d bytes take %d segments", mss, markers, tx.staged, segments)
			}
			if asked != batch+1 {
				t.Errorf("%d batches asked for the MSS %d times", batch+1, asked)
			}
			tx.written = tx.staged
			tx.restart(tx.staged)
		}
	}
}

func TestLongTransferIsOneRecordOfFullSegments(t *testing.T) {
	mss, asked := 1448, 0
	tx := packing(&mss, &asked)
	b := newBench(t)
	c := must(newConn(b.endpoint, verbs.Config{SendQueue: 1, Regions: 1, RegionLen: 1 << 20}, nil))
	mapping := protected(verbstest.Source(huge[:128<<10]))
	r := &c.keys.regions[0]
	w := must(r.Map(&mapping))
	if err := r.register(); err != nil {
		t.Fatal(err)
	}
	m := message{header: header{tagged: true}, region: r, source: w.Key, left: w.Len}
	if done := must(tx.encode(&m)); !done || len(tx.packer.ends) > 0 || len(tx.starts())-1 != (w.Len+1427)/1428 {
		t.Errorf("done: %v, in %d FPDUs, with records that end at %v", done, len(tx.starts())-1, tx.packer.ends)
	}
}

// RFC 5044, 4.5.
func TestMULPDUNeverFallsBelow128(t *testing.T) {
	for _, markers := range []bool{false, true} {
		mss, asked := 48, 0
		tx := packing(&mss, &asked)
		tx.markers, tx.origin = markers, 4
		must(tx.encode(&message{list: [][]byte{huge[:1000]}, left: 1000}))
		if n := segmentLen(tx.buf); n < 128 || n > 134 {
			t.Errorf("the first ULPDU has %d bytes", n)
		}
	}
}

func TestSmallFPDUsShareSystemCalls(t *testing.T) {
	e, p, _ := connectTo(t, qedr)
	p.segment()
	c := e.Conn.(*conn)
	calls := &countedWrites{RawConn: c.raw}
	c.mu.Lock()
	c.tx.packer = newPacker(sock.Wrap(calls, nil))
	c.mu.Unlock()

	e.Do(verbstest.Send(huge[:76]))
	p.segment()
	if n := calls.n.Swap(0); n != 1 {
		t.Errorf("a command took %d calls", n)
	}
	e.Do(writeWR(huge[:4096]), verbstest.Send(huge[:76]), writeWR(huge[:4096]), verbstest.Send(huge[:76]))
	for range 2 {
		p.tagged(0)
		p.segment()
	}
	if n := calls.n.Load(); n != 2 { // one asks for the MSS
		t.Errorf("two reads' data and responses took %d calls", n)
	}
}

func TestOurTwoEndsKnowEachOtherOnAnyNetwork(t *testing.T) {
	for _, adjust := range []control{nil, withMSS(1460)} {
		a, b := newNode(t, false, false), newNode(t, false, false)
		join(t, a, b, adjust)
		if a.Conn.(*conn).tx.packer != nil || b.Conn.(*conn).tx.packer != nil {
			t.Error("an end sends small FPDUs")
		}
	}
}

func TestKeyAndBaseSayNothingOfTheMemory(t *testing.T) {
	e, _ := connected(t, testSide())
	r := e.Regions()[0]
	for _, signed := range []bool{false, true} {
		var windows []verbs.Window
		for _, memory := range [][]byte{make([]byte, 512), huge[4097:][:512]} {
			m := verbstest.Source(memory)
			if signed {
				m = protected(m)
			}
			windows = append(windows, must(r.Map(&m)))
			r.Finish()
		}
		if w := windows[0]; w != windows[1] || w.Base != 0 && w.Base != uint64(w.Key)<<32 {
			t.Errorf("two buffers have the windows %+v", windows)
		}
	}
}
