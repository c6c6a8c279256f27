package iwarp

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const (
	tagBits    = 8
	numIndexes = 1 << 24
)

// keyTable finds a connection's regions by key. It does not change after Open.
type keyTable struct {
	regions []region
	// first is the index in the key of regions[0]. It is random, so that a key
	// from another connection is unlikely to name anything, and never 0.
	first uint32
}

func newKeyTable(c *conn, n int) keyTable {
	t := keyTable{make([]region, n), 1 + rand.Uint32N(numIndexes-maxRegions)}
	for i := range t.regions {
		t.regions[i].conn, t.regions[i].index = c, t.first+uint32(i)
	}
	return t
}

// find returns the region with key's index, or nil.
func (t *keyTable) find(key verbs.Key) *region {
	if i := uint32(key)>>tagBits - t.first; i < uint32(len(t.regions)) {
		return &t.regions[i]
	}
	return nil
}

// region is a fast-registration object, with or without a signature.
type region struct {
	conn  *conn
	index uint32

	// mu is held across each check and the copy that it allows, so that an
	// invalidation waits for the last access. It is taken after conn.mu.
	mu      sync.Mutex
	view    wirebuf.View
	window  verbs.Window // zero unless mapped
	access  verbs.Access
	stride  int      // wire bytes in a block; 0 without a signature
	clipped [][]byte // scratch for a list beyond the limit
	valid   bool
	sink    bool // of a Read of ours, since it became valid
	taken   int  // wire bytes gathered in this use
	serving int  // Read Responses that are not fully staged
	// damage is set once bytes with a bad CRC may be in the memory. The link is about
	// to end, and until then they must not be sent on, nor their use complete.
	damage error
}

func (r *region) Map(m *verbs.Mapping) (verbs.Window, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.valid {
		return verbs.Window{}, fmt.Errorf("cannot map a region while its key %#x is valid", r.window.Key)
	}
	r.window = verbs.Window{}
	if err := r.point(m); err != nil {
		r.view.Finish()
		return verbs.Window{}, fmt.Errorf("map a region: %w", err)
	}
	r.access, r.stride, r.taken = m.Access, 0, 0
	w := verbs.Window{Key: verbs.Key(r.index<<tagBits | uint32(m.Tag)), Len: r.view.Len(), Mapped: -m.Offset}
	if m.Signature.Active() {
		r.stride = m.Signature.BlockSize
		if m.Signature.Wire {
			r.stride += pi.TupleLen
		}
		for _, b := range m.Data {
			w.Mapped += len(b)
		}
	} else {
		// The key in the address ties the offsets in a trace to their command.
		// Neither has anything to do with where the memory is.
		w.Base, w.Mapped = uint64(w.Key)<<32, w.Len
	}
	r.window = w
	return w, nil
}

// point resets the view to as much of m as the region holds.
func (r *region) point(m *verbs.Mapping) error {
	signed := m.Signature.Active()
	switch inbound := m.Access&verbs.LocalWrite != 0; {
	case m.Access&verbs.RemoteWrite != 0 && !inbound:
		return errors.New("remote write access needs local write access")
	case m.Access&verbs.RemoteRead != 0 && inbound && signed:
		return errors.New("a signature works in one direction, so the peer cannot read an inbound mapping")
	}
	if err := r.view.Reset(m.Data, m.Offset, m.Tuples, &m.Signature, m.MoreTuples...); err != nil {
		return err
	}
	switch n, limit := r.view.Len(), r.conn.regionLen; {
	case n == 0:
		return errors.New("the scatter list is empty")
	case n <= limit:
		return nil
	case signed:
		return fmt.Errorf("%d bytes with their signature are more than the region's %d", n, limit)
	}
	room := m.Offset + r.conn.regionLen
	for _, b := range m.Data {
		b = b[:min(len(b), room)]
		r.clipped, room = append(r.clipped, b), room-len(b)
	}
	err := r.view.Reset(r.clipped, m.Offset, nil, &m.Signature)
	clear(r.clipped)
	r.clipped = r.clipped[:0]
	return err
}

func (r *region) Finish() verbs.Status {
	r.mu.Lock()
	key, wasValid := r.window.Key, r.valid
	status := verbs.Status{Filled: r.view.Filled()}
	if r.access&verbs.LocalWrite == 0 {
		status.Filled = min(r.taken, r.window.Len)
	}
	status.PI = r.view.Finish()
	r.window, r.valid = verbs.Window{}, false
	r.mu.Unlock()
	if wasValid {
		r.conn.fail(fmt.Errorf("a region was finished while its key %#x was valid", key))
	}
	return status
}

func (r *region) register() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.valid:
		return fmt.Errorf("key %#x is valid already", r.window.Key)
	case r.window.Key == 0:
		return errors.New("the region is not mapped")
	}
	r.valid, r.sink = true, false
	return nil
}

var errNotRegistered = errors.New("the region is not registered")

func (r *region) invalidate() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.damage != nil:
		return r.damage
	case !r.valid:
		return errNotRegistered
	case r.serving > 0:
		return fmt.Errorf("the peer is still reading from key %#x", r.window.Key)
	}
	r.valid = false
	return nil
}

// beginWrite makes the whole region the payload of m, a Write of ours.
func (r *region) beginWrite(m *message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.valid:
		return errNotRegistered
	case r.stride != 0 && r.access&verbs.LocalWrite != 0:
		return errors.New("the region's signature is inbound")
	}
	m.region, m.source, m.stride, m.left = r, r.window.Key, r.stride, r.window.Len
	return nil
}

// beginRead returns the window that a Read of ours fills.
func (r *region) beginRead() (verbs.Window, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.valid:
		return verbs.Window{}, errNotRegistered
	case r.access&verbs.RemoteWrite == 0:
		return verbs.Window{}, errors.New("on iWARP the sink of a Read needs remote write access")
	}
	r.sink = true
	return r.window, nil
}

// gather fills dst with the next bytes of m, and continues the CRC sum over them.
func (r *region) gather(dst []byte, m *message, sum uint32) (uint32, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.damage != nil:
		return 0, r.damage
	case !r.live(m.source):
		return 0, fmt.Errorf("key %#x was invalidated during a transfer", m.source)
	}
	sum = r.view.GatherSum(dst, m.off, sum)
	m.off += len(dst)
	r.taken += len(dst)
	if m.opcode == opReadResponse && m.last {
		r.serving--
	}
	return sum, nil
}

// live reports whether key works. The caller holds r.mu.
func (r *region) live(key verbs.Key) bool { return r.valid && r.window.Key == key }
