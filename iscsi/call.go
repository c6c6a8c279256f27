package iscsi

import (
	"bytes"
	"context"
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// callTag marks the ITT of a request that is not a SCSI command.
const callTag = 1 << 31

// call is a request that is not a SCSI command, waiting for its one reply.
type call struct {
	want  pdu.Opcode
	reply chan reply
}

type reply struct {
	pdu.Header
	data []byte
}

// newTag returns an ITT for calls. It is never pdu.NoTag.
func (s *Session) newTag() uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastCall++
	return callTag | s.lastCall%(1<<30)
}

// request sends h for immediate delivery and returns where its reply will come.
func (s *Session) request(h *pdu.Header, itt uint32, data []byte) <-chan reply {
	// Each response's opcode is its request's plus 0x20 (RFC 7143, 11.2.1.2).
	c := &call{h.Opcode() | 0x20, make(chan reply, 1)}
	h.SetImmediate()
	h.Set(pdu.ITT, itt)
	s.mu.Lock()
	if s.state != closed {
		s.calls[itt] = c
		s.number(h)
		s.mover.Send(h, data)
	}
	s.mu.Unlock()
	s.Kick()
	return c.reply
}

// await waits for the reply to a request.
func (s *Session) await(ctx context.Context, c <-chan reply) (reply, error) {
	select {
	case r := <-c:
		return r, nil
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	case <-s.gone:
	}
	// A target may answer and hang up at once.
	select {
	case r := <-c:
		return r, nil
	default:
		return reply{}, &LostError{s.Err()}
	}
}

// answer hands a reply to its call. The caller holds s.mu.
func (s *Session) answer(h *pdu.Header, data []byte) error {
	itt := h.Get(pdu.ITT)
	c := s.calls[itt]
	if c == nil || c.want != h.Opcode() {
		return fmt.Errorf("the target sent a %v that answers no request (tag %#x)", h.Opcode(), itt)
	}
	delete(s.calls, itt)
	c.reply <- reply{*h, bytes.Clone(data)}
	return nil
}
