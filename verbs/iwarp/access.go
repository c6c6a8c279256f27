package iwarp

import (
	"encoding/binary"
	"math"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/verbs"
)

// right is one kind of access by the peer, with the codes that refuse it.
type right struct {
	verb               string
	access             verbs.Access
	stag, wrap, bounds termCode
}

var (
	toPlace = right{"write", verbs.RemoteWrite, termSTag, termWrap, termBounds}
	toRead  = right{"read", verbs.RemoteRead, termSourceSTag, termSourceWrap, termSourceBounds}
)

func (t *right) refuse(code termCode, key verbs.Key, addr uint64, n uint32) error {
	return violate(code, "a %s of %d bytes at %#x with key %#x", t.verb, n, addr, key)
}

// admit checks an access by the peer (RFC 5041, 7.1; RFC 5040, 7.2), and returns
// its offset in the view. The caller holds r.mu.
func (r *region) admit(t *right, key verbs.Key, addr uint64, n uint32) (int, error) {
	var code termCode
	switch w := &r.window; {
	case !r.live(key):
		code = t.stag
	case r.access&t.access == 0:
		code = termAccess
	case addr > math.MaxUint64-uint64(n):
		code = t.wrap
	case addr < w.Base || addr+uint64(n) > w.Base+uint64(w.Len):
		code = t.bounds
	default:
		return int(addr - w.Base), nil
	}
	return 0, t.refuse(code, key, addr, n)
}

// place stores a segment of the peer's Write or Read Response. The sink of a
// Read takes only Read Responses, and any other region only Writes.
// unchecked is the segment's FPDU, if its CRC is still to be checked.
func (r *region) place(h *header, payload, unchecked []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := uint32(len(payload))
	off, err := r.admit(&toPlace, h.stag, h.addr, n)
	if err != nil {
		return err
	}
	if r.sink != (h.opcode == opReadResponse) {
		return toPlace.refuse(termAccess, h.stag, h.addr, n)
	}
	if unchecked == nil {
		r.view.Place(payload, off)
		return nil
	}
	const start = lengthLen + taggedLen
	end := len(unchecked) - crcLen
	head, pad := unchecked[:start], unchecked[start+len(payload):end]
	if !r.view.PlaceIntact(payload, off, crc.Update(0, head), pad, binary.LittleEndian.Uint32(unchecked[end:])) {
		r.damage = damaged(unchecked)
	}
	return r.damage
}

// serve admits the peer's Read, and points its response m at the bytes. The key
// cannot be invalidated until that is staged.
func (r *region) serve(req *readRequest, m *message) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.off, err = r.admit(&toRead, req.source, req.sourceAddr, req.size); err == nil {
		m.stride = r.stride
		r.serving++
	}
	return err
}

// revoke invalidates key for the peer, or at the end of a Read with Invalidate.
func (r *region) revoke(key verbs.Key) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.live(key) || r.access&(verbs.RemoteRead|verbs.RemoteWrite) == 0:
		return refuseInvalidate(key)
	case r.serving > 0:
		return violate(termInUse, "a Read from key %#x is under way", key)
	}
	r.valid = false
	return nil
}

func refuseInvalidate(key verbs.Key) error {
	return violate(termCannotInvalidate, "key %#x is not valid for it", key)
}
