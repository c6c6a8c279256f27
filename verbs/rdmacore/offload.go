//go:build cgo

package rdmacore

import (
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// offloads reports whether the adapter does the work of sig. It compares tags by the byte.
func offloads(sig *pi.Signature) bool {
	whole := func(mask uint8) bool { return mask == 0 || mask == 0xFF }
	return sig.Wire && sig.Memory != pi.Interleaved && whole(uint8(sig.AppMask)) && whole(uint8(sig.AppMask>>8))
}

// layOffload divides the region's buffer into blocks and then tuples. Blocks that
// the device can reach stay where they are.
//
// Inbound tuples are passed to memory even if the caller wants them stripped. The
// adapter does not say how many blocks came, or how many were escapes, and they do.
func (r *region) layOffload(data, tuples []byte) {
	s, u := &r.stage, &r.use
	s.kind, s.data, s.tuples = offloaded, data, nil
	u.mem, u.span = data, &r.conn.arena
	if u.window.Direct = r.reaches(data); !u.window.Direct {
		u.mem, u.span = r.buffer[:len(data)], &r.conn.buffers
		if u.inbound() {
			clear(u.mem)
		} else {
			copy(u.mem, data)
		}
	}
	if s.sig.Memory == pi.Separate {
		s.tuples = tuples[:u.window.Len-len(data)]
	}
	if u.inbound() {
		s.markAbsent(r.sideTuples(), pi.TupleLen)
	} else {
		copy(r.sideTuples(), s.tuples)
	}
}

// sideTuples returns the tuples of an offloaded use, or nothing if the adapter makes them.
func (r *region) sideTuples() []byte {
	if !r.use.inbound() && r.stage.tuples == nil {
		return nil
	}
	return r.buffer[len(r.use.mem):r.use.window.Len]
}

func (r *region) collectOffload() (verbs.Status, error) {
	s, u, tuples := &r.stage, &r.use, r.sideTuples()
	status, stride := verbs.Status{Filled: -1}, s.sig.BlockSize+pi.TupleLen
	// An error stays on the key until it is read, so it is read after every use.
	field, offset, err := r.key.(*signatureKey).Check()
	if err != nil {
		return status, err
	}
	if u.inbound() {
		blocks := s.arrived(tuples, pi.TupleLen)
		status.Filled, tuples = blocks*stride, tuples[:blocks*pi.TupleLen]
		copy(s.tuples, tuples)
		if u.span != &r.conn.arena {
			copy(s.data, u.mem[:blocks*s.sig.BlockSize])
		}
	}
	if field == 0 {
		status.PI = tally(&s.sig.Params, tuples)
		return status, nil
	}
	// Software finds the block and both values, whatever unit the offset is in. If
	// it finds nothing, the adapter's word stands.
	status.PI = pi.Verify(s.sig.Params, s.data[:len(tuples)/pi.TupleLen*s.sig.BlockSize], tuples)
	if status.PI.OK() {
		status.PI.First = pi.Mismatch{Block: int(min(offset, uint64(u.window.Len-1))) / stride, Field: field}
	}
	return status, nil
}

// tally counts the blocks of a transfer in which the adapter found no fault.
func tally(p *pi.Params, tuples []byte) (res pi.Result) {
	for ; len(tuples) > 0 && p.Check != 0; tuples = tuples[pi.TupleLen:] {
		if t := pi.DecodeTuple(tuples); t.AppTag == 0xFFFF && (p.Type != pi.Type3 || t.RefTag == 0xFFFFFFFF) {
			res.Escaped++
		} else {
			res.Verified++
		}
	}
	return res
}

// signatureKey configures an indirect key for each use that a peer or a signature has a part in.
type signatureKey struct{ *ibv.SignatureKey }

func newSignatureKey(r *region) (*signatureKey, error) {
	k, err := r.conn.context.NewSignatureKey()
	if err != nil {
		return nil, err
	}
	r.conn.keyed[k.Key()>>tagBits] = r
	return &signatureKey{k}, nil
}

func (*signatureKey) needed(r *region) bool { return r.use.remote() != 0 || r.stage.kind == offloaded }

func (k *signatureKey) prepare(r *region, m *verbs.Mapping) error {
	u := &r.use
	if u.lieIn(u.span.mr); k.needed(r) {
		u.window.Key, u.window.Base = withTag(k.Key(), m.Tag), 0
		u.local = ibv.Range{Len: u.window.Len, Key: uint32(u.window.Key)}
	}
	return nil
}

func (k *signatureKey) register(r *region, number uint64) bool {
	if !k.needed(r) {
		return false
	}
	c, u := r.conn, &r.use
	var params *pi.Params
	var tuples ibv.Range
	if r.stage.kind == offloaded {
		params, tuples = &r.stage.sig.Params, c.buffers.mr.Range(r.sideTuples())
	}
	c.qp.Configure(number, k.SignatureKey, uint32(u.window.Key), u.rights(), u.span.mr.Range(u.mem), tuples, params)
	return true
}

func (k *signatureKey) invalidate(r *region, number uint64) bool {
	if !k.needed(r) {
		return false
	}
	r.conn.qp.Invalidate(number, uint32(r.use.window.Key))
	return true
}

func (*signatureKey) kill(*region, bool) error { return nil }

func (k *signatureKey) free() { _ = k.Close() } // closing the context frees it at the latest
