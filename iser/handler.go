package iser

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

// handler is a conn as its provider sees it.
type handler conn

func (h *handler) Received(msg []byte, invalidated verbs.Key) error {
	c := (*conn)(h)
	var buffers iserwire.Header
	rest, err := buffers.Decode(msg)
	if err != nil {
		return err
	}
	header, _, data, err := pdu.Split(rest)
	switch {
	case err != nil:
		return err
	case invalidated != 0 && !c.caps.RemoteInvalidate:
		return fmt.Errorf("the target invalidated key %#x, although we declined remote invalidation", invalidated)
	case header.Opcode() == pdu.OpResponse:
		s, err := c.answered(header, pdu.Sense(data), invalidated)
		if s == nil {
			return err
		}
		return c.finish(s, header, pdu.Sense(data))
	case invalidated != 0:
		return fmt.Errorf("the target invalidated key %#x with a %v", invalidated, header.Opcode())
	}
	return c.up.Control(header, data)
}

func (h *handler) Completed(id uint64) {
	c := (*conn)(h)
	if s := c.revoked(uint32(id)); s != nil {
		if err := c.finish(s, &s.response, s.sense); err != nil {
			c.link.Close(err)
		}
	}
}

func (h *handler) BatchEnd() {
	h.link.Kick() // invalidations, and commands that the window let in
	h.up.BatchEnd()
	h.link.Kick()
}

func (h *handler) Closed(cause error) {
	if (*conn)(h).end(cause) {
		h.up.Closed(cause)
	}
	close(h.gone)
}
