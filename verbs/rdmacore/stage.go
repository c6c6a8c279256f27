//go:build cgo

package rdmacore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// stageKind says how the bytes of a use get between the caller's memory and the wire.
type stageKind uint8

const (
	direct    stageKind = iota // the device reaches the caller's memory
	copied                     // through the region's buffer, in wire layout
	offloaded                  // the device does the signature work; see offload.go
)

// stage is the caller's side of a use.
type stage struct {
	kind   stageKind
	view   wirebuf.View // of the caller's memory, if copied
	sig    pi.Signature
	absent uint64 // what an inbound tuple holds until it arrives
	// private takes blocks out of a standing key's reach before they are checked.
	private []byte

	// The caller's memory, if offloaded.
	data, tuples []byte
}

// privateBlocks is how many of the largest blocks stage.private holds.
const privateBlocks = 4

// drop forgets the caller's memory.
func (s *stage) drop() {
	s.view.Finish()
	s.data, s.tuples = nil, nil
}

// lay decides where the device finds the bytes of m, and puts outbound ones there.
// It sets all of r.use but the key and the addresses.
func (r *region) lay(m *verbs.Mapping) error {
	s, u, signed := &r.stage, &r.use, m.Signature.Active()
	switch {
	case m.Access&verbs.RemoteWrite != 0 && !u.inbound():
		return errors.New("remote write access needs local write access")
	case m.Access&verbs.RemoteRead != 0 && u.inbound() && signed:
		return errors.New("a signature works in one direction, so the peer cannot read an inbound mapping")
	}
	if err := s.view.Reset(m.Data, m.Offset, m.Tuples, &m.Signature, m.MoreTuples...); err != nil {
		return err
	}
	n := min(s.view.Len(), len(r.buffer))
	switch {
	case n == 0:
		return errors.New("the scatter list is empty")
	case n < s.view.Len() && signed:
		return fmt.Errorf("%d bytes with their signature are more than the region's %d", s.view.Len(), n)
	}
	s.sig, u.window = m.Signature, verbs.Window{Len: n, Mapped: n}
	if signed {
		u.window.Mapped = -m.Offset
		for _, b := range m.Data {
			u.window.Mapped += len(b)
		}
	}
	switch first := m.Data[0][m.Offset:]; {
	case len(first) < u.window.Mapped, len(m.MoreTuples) > 0:
		r.layCopy()
	case !signed && r.layDirect(first[:n]):
	case r.conn.mode == signatureKeys && offloads(&m.Signature):
		r.layOffload(first, m.Tuples)
	default:
		r.layCopy()
	}
	return nil
}

// layDirect gives the device b itself, if that can be done.
func (r *region) layDirect(b []byte) bool {
	in := &r.conn.arena
	if !r.reaches(b) {
		// A guest may change the data of a write, and a software device reads it once for the CRC and again to send it.
		if in = r.conn.announced.around(b); in == nil || !r.use.inbound() {
			return false
		}
	}
	u := &r.use
	r.stage.kind, u.mem, u.span, u.window.Direct = direct, b, in, true
	return true
}

// reaches reports whether b lies in the arena, where the device can be given it.
func (r *region) reaches(b []byte) bool {
	c := r.conn
	if c.mode == PerIO {
		return within(c.cfg.Memory, b)
	}
	return within(c.arena.mem, b) && c.arena.pinned(c) != nil
}

func (r *region) layCopy() {
	s, u := &r.stage, &r.use
	s.kind, u.mem, u.span = copied, r.buffer[:u.window.Len], &r.conn.buffers
	if !u.inbound() || u.access&verbs.RemoteRead != 0 {
		s.view.Gather(u.mem, 0)
		return
	}
	clear(u.mem)
	if s.sig.Wire {
		s.markAbsent(u.mem[s.sig.BlockSize:], s.sig.BlockSize+pi.TupleLen)
	}
}

// markAbsent presets the tuples that start b and lie stride apart. The value is
// new each time, so no stored tuple matches it. Its guard is not that of a
// cleared block, and its application tag is not the escape.
func (s *stage) markAbsent(b []byte, stride int) {
	s.absent = rand.Uint64()&^(1<<32) | 1<<48
	for at := 0; at < len(b); at += stride {
		binary.BigEndian.PutUint64(b[at:], s.absent)
	}
}

// arrived counts the tuples of markAbsent up to the first that is still preset.
func (s *stage) arrived(b []byte, stride int) (blocks int) {
	for at := 0; at < len(b) && binary.BigEndian.Uint64(b[at:]) != s.absent; at += stride {
		blocks++
	}
	return blocks
}

// collect ends a use whose key is dead: it checks what came, and hands it to the caller.
func (r *region) collect() (verbs.Status, error) {
	s, u := &r.stage, &r.use
	status := verbs.Status{Filled: -1}
	if u.fetched {
		status.Filled = u.window.Len
	}
	switch {
	case s.kind == offloaded:
		return r.collectOffload()
	case s.kind == copied && u.inbound() && s.sig.Wire:
		stride := s.sig.BlockSize + pi.TupleLen
		status.Filled = stride * s.arrived(u.mem[s.sig.BlockSize:], stride)
		r.place(u.mem[:status.Filled], stride)
	case s.kind == copied && u.inbound():
		s.view.Place(u.mem, 0)
	}
	status.PI = s.view.Finish()
	return status, nil
}

// place checks whole blocks while it copies them to the caller.
func (r *region) place(wire []byte, stride int) {
	s := &r.stage
	if r.conn.mode != Standing {
		s.view.Place(wire, 0)
		return
	}
	if s.private == nil {
		s.private = make([]byte, privateBlocks*(4096+pi.TupleLen))
	}
	part := s.private[:len(s.private)/stride*stride]
	for off := 0; off < len(wire); off += len(part) {
		s.view.Place(part[:copy(part, wire[off:])], off)
	}
}
