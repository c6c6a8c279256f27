package iser

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// maxSense is the most sense data that SPC allows.
const maxSense = 252

// phase is where a command stands.
type phase uint8

const (
	unused   phase = iota
	sent           // the target has not answered
	revoking       // it has, and we are invalidating the key
)

// slot is a command in flight. Its index is the low half of the ITT.
type slot struct {
	lease *mem.Lease
	itt   uint32
	phase phase
	keyed bool // the command advertised the lease's key
	// invalidation is set by the response of a keyed command.
	invalidation iscsi.Invalidation

	// Of a command without a key.
	lent    bool // the provider borrows tail until it has taken it
	tail    wirebuf.Tail
	checked pi.Result // the caller's tuples, unless tail is lent

	// The response waits here while the key is being invalidated.
	response pdu.Header
	sense    []byte
	senseBuf [maxSense]byte
}

func (c *conn) Command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	c.mu.Lock()
	if c.ended == nil { // or else the Receiver is about to hear of it
		c.command(h, ahs, t)
	}
	c.mu.Unlock()
}

func (c *conn) command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	itt := h.Get(pdu.ITT)
	s := &c.slots[uint16(itt)]
	s.itt, s.phase, s.lent = itt, sent, false
	data, size := t.Segments, t.DataLen()
	if len(data) == 0 {
		data = c.list(t.Data)
	}
	s.keyed = size > 0 && !c.immediate(t, size, ahs)

	if !s.keyed {
		c.sendWhole(s, h, ahs, t, data, size)
		return
	}
	var buffers iserwire.Header
	if err := c.expose(s, t, data, size, &buffers); err != nil {
		s.phase = unused
		c.link.Close(fmt.Errorf("register a buffer of %d bytes: %w", size, err))
		return
	}
	s.lease.Posted()
	h.SetDataLen(0)
	send := c.headers(1, uint64(itt), &buffers, h, ahs)
	if s.lease.Window().Key == 0 { // the provider has yet to make it, and holds the Send until then
		send.Region, send.KeyAt = s.lease.Region(), iserwire.ReadSTagAt
		if t.Write {
			send.KeyAt = iserwire.WriteSTagAt
		}
	}
	c.post(c.chain[:])
}

// expose maps exactly the size bytes of t, which lie in data, with no more access
// than t needs, and advertises them in buffers. The registration begins c.chain.
func (c *conn) expose(s *slot, t *iscsi.Transfer, data [][]byte, size int, buffers *iserwire.Header) (err error) {
	access, advert := verbs.LocalWrite|verbs.RemoteWrite, &buffers.Read
	if t.Write {
		access, advert = verbs.RemoteRead, &buffers.Write
	}
	m := &c.mapping // a literal would be built on the stack, and then copied
	m.Data, m.Offset, m.Access = data, t.Offset, access
	m.Signature, m.Tuples, m.MoreTuples = t.Signature, t.Tuples, t.MoreTuples
	m.Late = c.watcher == nil // a watcher is told the key before the command leaves
	if c.chain[0], err = s.lease.Map(m, uint64(s.itt)); err != nil {
		return err
	}
	w := s.lease.Window()
	if w.Mapped != size {
		s.lease.Finish()
		return fmt.Errorf("the device mapped only %d", w.Mapped)
	}
	*advert = iserwire.Buffer{Valid: true, STag: w.Key, Base: w.Base}
	t.Registered = !w.Standing
	if c.watcher != nil {
		c.watcher.Advertised(s.itt, iscsi.Key{STag: uint32(w.Key), Base: w.Base, Len: w.Len, Writable: !t.Write, Standing: w.Standing})
	}
	return nil
}

// answered takes in a SCSI Response. It returns the command's slot if its key
// is dead already, and nil if an invalidation has to complete first.
func (c *conn) answered(h *pdu.Header, sense []byte, invalidated verbs.Key) (*slot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	itt := h.Get(pdu.ITT)
	s := c.find(itt, sent)
	switch {
	case s == nil:
		return nil, fmt.Errorf("the target answered a command that is not in flight (tag %#x)", itt)
	case invalidated != 0 && !s.lease.Revoked(invalidated):
		return nil, fmt.Errorf("the target invalidated key %#x, which is not that of the command it answered", invalidated)
	case s.lent && !s.tail.Taken():
		return nil, fmt.Errorf("the target answered a write that has not been sent yet (tag %#x)", itt)
	case invalidated != 0 || !s.keyed:
		s.phase, s.invalidation = unused, iscsi.InvalidatedRemotely
		return s, nil
	}
	s.phase, s.response, s.invalidation = revoking, *h, iscsi.InvalidatedLocally
	s.sense = s.senseBuf[:copy(s.senseBuf[:], sense)]
	c.post(append(c.chain[:0], s.lease.Invalidate(uint64(itt))))
	return nil, nil
}

func (c *conn) Cancel(h *pdu.Header) {
	// An error means that the command has had its response, or that the target cannot have aborted it.
	if s, _ := c.answered(h, nil, 0); s != nil {
		if err := c.finish(s, h, nil); err != nil {
			c.link.Close(err)
		}
	}
}

// revoked takes in the completion of an invalidation.
func (c *conn) revoked(itt uint32) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.find(itt, revoking)
	if s != nil {
		s.lease.Invalidated()
		s.phase = unused
	}
	return s
}

func (c *conn) find(itt uint32, p phase) *slot {
	if i := int(uint16(itt)); i < len(c.slots) && c.slots[i].itt == itt && c.slots[i].phase == p {
		return &c.slots[i]
	}
	return nil
}

// finish completes a command whose key is dead. Only now is its data checked.
// The slot needs no lock: the session does not use it again before it has heard.
func (c *conn) finish(s *slot, h *pdu.Header, sense []byte) error {
	if s.lent {
		s.checked = s.tail.Finish()
	}
	if !s.keyed {
		return c.up.Response(h, sense, iscsi.Placement{Filled: -1, PI: s.checked})
	}
	w, status := s.lease.Window(), s.lease.Finish()
	p := iscsi.Placement{Filled: status.Filled, PI: status.PI}
	if w.Direct {
		p.Direct = w.Mapped
	}
	if !w.Standing {
		p.Invalidation = s.invalidation
	}
	return c.up.Response(h, sense, p)
}
