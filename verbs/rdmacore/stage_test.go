//go:build cgo

package rdmacore

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const blockSize, blockStride, testBlocks = 512, 512 + pi.TupleLen, 4

// protected returns a sink for data, and the wire bytes that fill it.
func protected(buf, data []byte, params pi.Params) (verbs.Mapping, []byte) {
	m := verbstest.Sink(buf[:len(data)])
	m.Signature = pi.Signature{Params: params, Wire: true}
	wire := make([]byte, m.Signature.WireLen(len(data)))
	pi.Insert(params, wire, data)
	return m, wire
}

// The first transfer leaves the same blocks, with valid tuples, in every buffer.
func TestBlockThatDidNotArriveIsAHole(t *testing.T) {
	eachMode(t, func(t *testing.T, provider Provider) {
		p := newPair(t, provider, anywhere)
		// Type 3 has no reference tag to give a stale block away, and this checks nothing at all.
		m, wire := protected(p.arena, verbstest.Pattern(testBlocks*blockSize), pi.Params{Type: pi.Type3, BlockSize: blockSize})
		for _, missing := range []int{testBlocks, 0, 2, testBlocks - 1} {
			r, w := p.initiator.Register(0, m)
			for block := range testBlocks {
				if block != missing {
					p.write(wire[block*blockStride:][:blockStride], w, block*blockStride)
				}
			}
			if got := p.respond(r, w, byUs).Filled; got != missing*blockStride {
				t.Errorf("without block %d, Filled is %d", missing, got)
			}
		}
	})
}

func TestPartOfABlockIsNotFilledUpWithStaleBytes(t *testing.T) {
	useStandIn(t)
	p := newPair(t, Provider{}, anywhere)
	params := pi.Params{Type: pi.Type1, BlockSize: blockSize, Check: pi.FieldGuard}
	m, wire := protected(p.arena, verbstest.Pattern(blockSize), params)
	for _, tc := range []struct {
		from, to int
		passes   bool
	}{{0, blockStride, true}, {100, blockStride, false}, {0, blockStride, true}, {0, 100, false}, {0, blockSize, false}} {
		r, w := p.initiator.Register(0, m)
		p.write(wire[tc.from:tc.to], w, tc.from)
		if status := p.respond(r, w, byUs); (status.Filled == w.Len && status.PI.OK()) != tc.passes {
			t.Errorf("bytes %d to %d gave %+v", tc.from, tc.to, status)
		}
	}
}

func TestShortAnswerToAProbeEndsInZeros(t *testing.T) {
	eachMode(t, func(t *testing.T, provider Provider) {
		p := newPair(t, provider, anywhere)
		for _, n := range []int{255, 36} {
			buf := bytes.Repeat([]byte{0xEE}, 255)
			r, w := p.initiator.Register(0, verbstest.Sink(buf))
			p.write(verbstest.Pattern(n), w, 0)
			status := p.respond(r, w, byUs)
			if want := append(verbstest.Pattern(n), make([]byte, 255-n)...); status.Filled != -1 || !bytes.Equal(buf, want) {
				t.Errorf("%d bytes gave %+v and % x", n, status, buf)
			}
		}
	})
}

func TestStandingKeyNeverReachesTheCallersMemory(t *testing.T) {
	useStandIn(t)
	p := newPair(t, Provider{Registration: Standing}, anywhere)
	r, w := p.initiator.Register(0, verbstest.Sink(p.arena[:100]))
	p.write(verbstest.Pattern(100), w, 0)
	p.respond(r, w, byUs)
	p.write(make([]byte, 100), w, 0)
	if !bytes.Equal(p.arena[:100], verbstest.Pattern(100)) {
		t.Error("a write after the command changed its data")
	}
}
