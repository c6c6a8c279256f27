package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// blocks is a run of protected blocks, in each of its forms.
type blocks struct {
	params                    pi.Params
	count                     int
	data, tuples, interleaved []byte
}

// newBlocks returns enough blocks to fill more than two segments of any transport.
func newBlocks(size int) *blocks {
	b := &blocks{
		params: pi.Params{Type: pi.Type1, BlockSize: size, RefTag: 1000, Check: pi.FieldGuard | pi.FieldRefTag},
		count:  (140 << 10) / size,
	}
	b.data = Pattern(b.count * size)
	for i := range b.count {
		block := b.data[i*size:][:size]
		tuple := binary.BigEndian.AppendUint64(nil, uint64(pi.Guard(block))<<48|uint64(1000+i))
		b.tuples = append(b.tuples, tuple...)
		b.interleaved = append(append(b.interleaved, block...), tuple...)
	}
	return b
}

// mapping returns the blocks in the memory of a signature region.
func (b *blocks) mapping(memory pi.Layout, wire bool) verbs.Mapping {
	m := Source(bytes.Clone(b.data))
	m.Signature = pi.Signature{Params: b.params, Memory: memory, Wire: wire}
	switch memory {
	case pi.Interleaved:
		m.Data[0] = bytes.Clone(b.interleaved)
	case pi.Separate:
		m.Tuples = bytes.Clone(b.tuples)
	}
	return m
}

// emptied returns a sink in the shape of m.
func emptied(m verbs.Mapping) verbs.Mapping {
	sink := Sink(make([]byte, len(m.Data[0])))
	sink.Signature, sink.Tuples = m.Signature, make([]byte, len(m.Tuples))
	return sink
}

// eachSignature runs f for each block size and pair of domains.
func eachSignature(t T, f func(t T, b *blocks, m verbs.Mapping, wire []byte)) {
	for _, size := range []int{512, 4096} {
		b := newBlocks(size)
		for name, m := range map[string]verbs.Mapping{
			"wire only":            b.mapping(pi.DataOnly, true),
			"interleaved and wire": b.mapping(pi.Interleaved, true),
			"separate and wire":    b.mapping(pi.Separate, true),
			"interleaved only":     b.mapping(pi.Interleaved, false),
			"separate only":        b.mapping(pi.Separate, false),
		} {
			wire := b.data
			if m.Signature.Wire {
				wire = b.interleaved
			}
			t.Run(fmt.Sprintf("%d/%s", size, name), func(t T) { f(t, b, m, wire) })
		}
	}
}

func (b *blocks) wantVerified(t T, got pi.Result, sourceHasTuples bool) {
	t.Helper()
	if !got.OK() || sourceHasTuples && got.Verified != b.count {
		t.Errorf("result %+v for %d good blocks", got, b.count)
	}
}

func (s *suite) signatureOutbound(t T) {
	eachSignature(t, func(t T, b *blocks, m verbs.Mapping, wire []byte) {
		client, server := s.pair(t)
		r, w := client.Register(0, m)
		if w.Len != len(wire) || w.Mapped != len(m.Data[0]) {
			t.Fatalf("window %+v, want %d wire bytes for %d", w, len(wire), len(m.Data[0]))
		}
		wantBytes(t, "what the peer read", pull(server, w), wire)
		b.wantVerified(t, client.Invalidate(r).PI, m.Signature.Memory != pi.DataOnly)

		buf := make([]byte, len(wire))
		sink, w := server.Register(0, Sink(buf))
		m.Access = 0
		r, _ = client.Register(1, m)
		client.Do(verbs.WR{Op: verbs.OpWrite, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base, Signal: true, ID: 1})
		client.WantCompleted(1) // on an adapter, a signature key's invalidation may overtake it
		b.wantVerified(t, client.Invalidate(r).PI, m.Signature.Memory != pi.DataOnly)
		settle(client, server)
		server.Invalidate(sink)
		wantBytes(t, "what was written", buf, wire)
	})
}

func (s *suite) signatureInbound(t T) {
	eachSignature(t, func(t T, b *blocks, want verbs.Mapping, wire []byte) {
		client, server := s.pair(t)
		check := func(owner *End, r verbs.Region, got verbs.Mapping) {
			t.Helper()
			status := owner.Invalidate(r)
			if !want.Signature.Wire {
				s.wantFilled(t, status, len(wire))
			} else if status.Filled != len(wire) {
				t.Errorf("Filled = %d, want %d", status.Filled, len(wire))
			}
			b.wantVerified(t, status.PI, want.Signature.Wire)
			wantBytes(t, "the data", got.Data[0], want.Data[0])
			wantBytes(t, "the tuples", got.Tuples, want.Tuples)
		}

		m := emptied(want)
		r, w := client.Register(0, m)
		push(server, client, wire, w.Key, w.Base)
		check(client, r, m)

		reader, source := client, server
		if s.OnlyServerReads {
			reader, source = server, client
		}
		_, w = source.Register(0, Source(wire))
		m = emptied(want)
		r, _ = reader.Register(1, m)
		reader.Do(verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base})
		check(reader, r, m)
	})
}

func (s *suite) signatureFindsDamage(t T) {
	const bad = 130
	b := newBlocks(512)
	client, server := s.pair(t)
	for i, tc := range []struct {
		at    int // in the block's wire form
		field pi.Field
	}{{7, pi.FieldGuard}, {512, pi.FieldGuard}, {519, pi.FieldRefTag}} {
		wire := slices.Clone(b.interleaved)
		wire[bad*520+tc.at] ^= 1
		m := emptied(b.mapping(pi.DataOnly, true))
		m.Tag = uint8(i)
		r, w := client.Register(0, m)
		push(server, client, wire, w.Key, w.Base)
		if got := client.Invalidate(r).PI.First; got.Block != bad || got.Field != tc.field {
			t.Errorf("a flip in byte %d gave %+v, want the %v of block %d", tc.at, got, tc.field, bad)
		}
	}
}

// A buffer that held the same blocks a moment ago must not pass for a full transfer.
func (s *suite) signatureNoticesShortTransfer(t T) {
	b := newBlocks(512)
	client, server := s.pair(t)
	m := emptied(b.mapping(pi.DataOnly, true))
	for _, missing := range []int{0, 520} {
		m.Tag++
		r, w := client.Register(0, m)
		push(server, client, b.interleaved[:w.Len-missing], w.Key, w.Base)
		status := client.Invalidate(r)
		if whole := status.Filled == w.Len && status.PI.OK(); whole != (missing == 0) {
			t.Errorf("with %d of %d bytes missing the status is %+v", missing, w.Len, status)
		}
	}
}

func (s *suite) signatureIsAllOrNothing(t T) {
	client, _ := s.pair(t)
	m := newBlocks(512).mapping(pi.DataOnly, true)
	for _, n := range []int{regionLen, 513} { // too long with its tuples; not whole blocks
		m.Data[0] = make([]byte, n)
		if w, err := client.Regions()[0].Map(&m); err == nil {
			t.Errorf("%d bytes gave the window %+v", n, w)
		}
	}
}
