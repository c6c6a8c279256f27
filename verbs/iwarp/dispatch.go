package iwarp

import (
	"math"

	"github.com/iserctl/iserctl/verbs"
)

// dispatch acts on a segment whose CRC has passed, or is left to its placement.
func (r *receiver) dispatch(h *header, payload []byte) error {
	if h.tagged {
		switch h.opcode {
		case opWrite:
			return r.write(h, payload)
		case opReadResponse:
			return r.readResponse(h, payload)
		}
		return violate(termOpcode, "%d in a tagged segment", h.opcode)
	}
	switch h.opcode {
	case opSend, opSendInvalidate, opSendSolicited, opSendSolicitedInvalidate:
		return r.send(h, payload)
	case opReadRequest:
		return r.readRequest(h, payload)
	case opTerminate:
		return terminated(payload)
	}
	return violate(termOpcode, "%d in an untagged segment", h.opcode)
}

func (r *receiver) write(h *header, payload []byte) error {
	if len(payload) == 0 {
		return nil // with any STag (RFC 5041, 5.2)
	}
	sink := r.keys.find(h.stag)
	if sink == nil {
		return toPlace.refuse(termSTag, h.stag, h.addr, uint32(len(payload)))
	}
	r.accesses.Add(1)
	return sink.place(h, payload, r.unchecked)
}

// expect checks that an untagged segment is the next one on its queue.
func (r *receiver) expect(h *header, queue uint32, offset int) error {
	switch {
	case h.queue != queue:
		return violate(termQueue, "opcode %d on queue %d", h.opcode, h.queue)
	case h.msn != r.msn[queue]+1:
		return violate(termMSN, "%d on queue %d, where %d is due", h.msn, queue, r.msn[queue]+1)
	case h.offset != uint32(offset):
		return violate(termOffset, "%d, where %d is due", h.offset, offset)
	}
	if h.last {
		r.msn[queue]++
	}
	return nil
}

// send delivers a Send before it looks at the next, so a receive is always posted.
func (r *receiver) send(h *header, payload []byte) error {
	if err := r.expect(h, queueSend, len(r.assembly)); err != nil {
		return err
	}
	if r.readyBySend {
		if r.readyBySend = false; h.last && len(payload) == 0 {
			return nil // it is MPA's, not the consumer's
		}
	}
	if n := len(r.assembly) + len(payload); n > cap(r.assembly) {
		return violate(termTooLong, "a Send reached %d bytes, and the limit is %d", n, cap(r.assembly))
	}
	if !h.last {
		r.assembly = append(r.assembly, payload...)
		return nil
	}
	if len(r.assembly) > 0 {
		payload, r.assembly = append(r.assembly, payload...), r.assembly[:0]
	}
	var invalidated verbs.Key
	if h.opcode == opSendInvalidate || h.opcode == opSendSolicitedInvalidate {
		invalidated = h.stag
		owner := r.keys.find(invalidated)
		if owner == nil {
			return refuseInvalidate(invalidated)
		}
		if err := owner.revoke(invalidated); err != nil {
			return err
		}
	}
	r.called = true
	if err := r.handler.Received(payload, invalidated); err != nil {
		r.fail(err)
	}
	return nil
}

// readRequest queues the response to a Read of the peer's.
func (r *receiver) readRequest(h *header, payload []byte) error {
	if err := r.expect(h, queueRead, 0); err != nil {
		return err
	}
	switch {
	case len(payload) > readRequestLen:
		return violate(termTooLong, "a Read Request of %d bytes", len(payload))
	case len(payload) < readRequestLen || !h.last:
		return violate(termStream, "a Read Request is cut after %d bytes", len(payload))
	}
	var req readRequest
	req.decode((*[readRequestLen]byte)(payload))
	m := message{
		header: header{tagged: true, opcode: opReadResponse, stag: req.sink, addr: req.sinkAddr},
		source: req.source, left: int(req.size),
	}
	if req.size > 0 { // an empty Read needs no valid STag (RFC 5040, 5.2.1)
		if req.sinkAddr > math.MaxUint64-uint64(req.size) {
			return toRead.refuse(termSourceWrap, req.sink, req.sinkAddr, req.size)
		}
		if m.region = r.keys.find(req.source); m.region == nil {
			return toRead.refuse(termSourceSTag, req.source, req.sourceAddr, req.size)
		}
		r.accesses.Add(1)
		if err := m.region.serve(&req, &m); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.responses.Len() >= r.ird {
		return violate(termNoBuffer, "more than %d RDMA Reads at once", r.ird)
	}
	*r.responses.Add() = m
	r.dirty, r.queued = true, true
	return nil
}

// readResponse places the next segment of our oldest Read.
func (r *receiver) readResponse(h *header, payload []byte) error {
	r.mu.Lock()
	due, ready := *r.reads.front(), r.readyReads > 0 // due is zero if there is none
	r.mu.Unlock()
	switch w, end := due.window, r.readFilled+len(payload); {
	case ready:
		return r.readyResponse(h, payload)
	case due.region == nil:
		return violate(termOpcode, "a Read Response to no Read")
	case h.stag != w.Key:
		return violate(termSTag, "a Read Response to key %#x, where %#x is due", h.stag, w.Key)
	case h.addr != w.Base+uint64(r.readFilled) || end > w.Len:
		return violate(termBounds, "a Read Response of %d bytes at %#x, where %d at %#x are due",
			len(payload), h.addr, w.Len-r.readFilled, w.Base+uint64(r.readFilled))
	case h.last && end < w.Len:
		return violate(termStream, "a Read Response ends after %d of %d bytes", end, w.Len)
	}
	if err := due.region.place(h, payload, r.unchecked); err != nil {
		return err
	}
	r.readFilled += len(payload)
	if !h.last {
		return nil
	}
	if due.invalidate {
		if err := due.region.revoke(h.stag); err != nil {
			return err
		}
	}
	r.readFilled = 0
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reads.Drop()
	r.readsDone++
	r.called = r.deliver() || r.called
	if !r.work.empty() { // it may wait for the ORD, at a fence or for room to complete
		r.dirty, r.queued = true, true
	}
	return nil
}
