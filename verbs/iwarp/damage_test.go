package iwarp

import (
	"bytes"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// These segments are long enough to be placed before their CRC is known.

// flipped returns the FPDU of seg with some bits of one byte changed on the way.
func flipped(seg []byte, at int, bits byte) []byte {
	fpdu := framed(seg)
	fpdu[at] ^= bits
	return fpdu
}

// endsWithBadCRC sends a stream with a good Send behind it. Nothing may be delivered.
func endsWithBadCRC(t *testing.T, e *verbstest.End, p *peer, stream []byte) {
	t.Helper()
	p.put(append(stream, framed(sendSeg(1, nil))...))
	wantSame(t, "the rest of the Terminate", p.expectTerminate("2002"), unhex("0000"))
	wantCause(t, e, "CRC")
	e.WantNothing()
}

func TestDamagedDataNeverArrivesAndIsNoPIError(t *testing.T) {
	const size, blocks, good = 512, 6, 2*520 + 101
	sig := pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: size, Check: pi.FieldGuard | pi.FieldRefTag}, Wire: true}
	wire := make([]byte, blocks*520)
	pi.Insert(sig.Params, wire, verbstest.Pattern(blocks*size))
	last := len(framed(writeSeg(0, 0, wire[good:]))) - 1
	// A block that began in the good segment, a whole one, a tuple, the pad and the CRC.
	for _, at := range []int{16, 1000, last - 6, last - 4, last} {
		for _, protected := range []bool{true, false} {
			for _, read := range []bool{true, false} {
				e, p := connected(t, testSide())
				m, want := verbstest.Sink(make([]byte, len(wire))), verbs.Status{Filled: good}
				if protected {
					m.Data[0], m.Signature, want.PI.Verified = m.Data[0][:blocks*size], sig, 2
				}
				r, w := e.Register(0, m)
				seg := writeSeg
				if read {
					seg = responseSeg
					e.Do(readWR(r, 1))
					p.expect(ourRead(1, w))
				}
				p.send(more(seg(w.Key, w.Base, wire[:good])))
				endsWithBadCRC(t, e, p, flipped(seg(w.Key, w.Base+good, wire[good:]), at, 0x10))
				if got := r.Finish(); got != want {
					t.Errorf("byte %d, PI %v, Read %v: got %+v, want %+v", at, protected, read, got, want)
				}
			}
		}
	}
}

func TestDamagedHeaderIsACRCErrorAndSpoilsNothingThatArrived(t *testing.T) {
	const n = minOnePass
	data := verbstest.Pattern(n)
	for at := lengthLen; at < lengthLen+taggedLen; at++ {
		for _, bits := range []byte{0x01, 0x02, 0x40, 0x80} { // 0x02 can turn the address back to 0
			e, p := connected(t, testSide())
			memory := make([]byte, 2*n)
			r, w := e.Register(0, verbstest.Sink(memory))
			p.send(writeSeg(w.Key, w.Base, data))
			endsWithBadCRC(t, e, p, flipped(writeSeg(w.Key, w.Base+n, make([]byte, n)), at, bits))
			if got := r.Finish().Filled; got != n || !bytes.Equal(memory[:n], data) {
				t.Errorf("bits %#x of byte %d: %d bytes arrived, or they changed", bits, at, got)
			}
		}
	}
}

// misdirected returns an FPDU for one window whose damaged header names the other.
func misdirected(from, to verbs.Window, off uint64) []byte {
	fpdu := framed(writeSeg(from.Key, from.Base, bytes.Repeat([]byte{0xee}, minOnePass)))
	copy(fpdu[lengthLen:], writeSeg(to.Key, to.Base+off, nil))
	return fpdu
}

func TestDamagedKeyCannotSpoilAnotherCommand(t *testing.T) {
	const n = minOnePass
	data := verbstest.Pattern(2 * n)
	for name, arrived := range map[string][]uint64{"whole": {0, n}, "behind a hole": {n}} {
		for _, off := range []uint64{0, n} {
			e, p := connected(t, testSide())
			memory := make([]byte, 2*n)
			_, meant := e.Register(0, verbstest.Sink(make([]byte, n)))
			_, other := e.Register(1, verbstest.Sink(memory))
			for _, at := range arrived {
				p.send(writeSeg(other.Key, other.Base+at, data[at:][:n]))
			}
			endsWithBadCRC(t, e, p, misdirected(meant, other, off))
			if !bytes.Equal(memory[arrived[0]:], data[arrived[0]:]) {
				t.Errorf("%s: a segment at %d changed what had arrived", name, off)
			}
		}
	}
}

// Other goroutines can use a region between its damage and the end of the link.
func TestDamagedRegionIsNeitherSentNorInvalidated(t *testing.T) {
	e, _ := connected(t, testSide())
	vr, w := e.Register(0, verbstest.Sink(make([]byte, minOnePass)))
	r, fpdu := vr.(*region), misdirected(verbs.Window{}, w, 0)
	payload := fpdu[lengthLen+taggedLen:][:minOnePass]
	placed := r.place(&header{tagged: true, stag: w.Key, addr: w.Base}, payload, fpdu)
	_, gathered := r.gather(make([]byte, 8), &message{source: w.Key}, 0)
	if errs := []error{placed, gathered, r.invalidate()}; slices.Contains(errs, nil) {
		t.Errorf("placing, sending and invalidating gave %v", errs)
	}
}
