package tcp

import (
	"errors"
	"fmt"
	"net"

	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// handler is a conn as its wire sees it. Its own fields are the receiving goroutine's.
type handler struct {
	*conn
	loggedIn bool
	filling  *slot // takes the Data-In that is arriving
}

func (r *handler) Header(h *pdu.Header, _ []byte) (tcpwire.Payload, error) {
	switch op := h.Opcode(); {
	case r.loggedIn == (op == pdu.OpLoginResponse):
		return tcpwire.Payload{}, fmt.Errorf("the target sent a %v in the wrong phase of the connection", op)
	case op == pdu.OpDataIn:
		return r.admit(h)
	case op == pdu.OpR2T && h.DataLen() > 0:
		return tcpwire.Payload{}, errors.New("the target sent an R2T with data")
	}
	return tcpwire.Payload{}, nil
}

func (r *handler) PDU(h *pdu.Header, _, data []byte) error {
	switch h.Opcode() {
	case pdu.OpDataIn:
		r.filling.moved += h.DataLen()
		if h.Flags()&pdu.FlagStatus == 0 {
			return nil
		}
		return r.status(h, nil)
	case pdu.OpResponse:
		return r.status(h, pdu.Sense(data))
	case pdu.OpR2T:
		return r.solicit(h)
	case pdu.OpLoginResponse:
		return r.login(h, data)
	}
	return r.up.Control(h, data)
}

// login delivers a Login Response. Whether the bytes behind the final one have
// digests depends on its text, so they wait until the session has read that.
func (r *handler) login(h *pdu.Header, data []byte) error {
	var rsp pdu.Login
	rsp.Decode(h)
	if err := r.up.Control(h, data); err != nil {
		return err
	}
	if rsp.Status.Class() != 0 || !rsp.Transit || rsp.Next != pdu.StageFullFeature {
		return nil
	}
	r.up.BatchEnd()
	select {
	case <-r.started:
		r.loggedIn = true
		return nil
	case <-r.wire.Closing():
		return net.ErrClosed
	}
}

// admit checks a Data-In before any of its data is placed (RFC 7143, 11.7).
func (r *handler) admit(h *pdu.Header) (tcpwire.Payload, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.find(h)
	switch n := h.DataLen(); {
	case err != nil:
	case s.write:
		err = errors.New("the target sent a Data-In for a write")
	case n > maxSegment:
		err = fmt.Errorf("the target sent a Data-In of %d bytes, above our limit of %d", n, maxSegment)
	case n == 0:
		s.empty++
	default:
		err = s.follow(h, uint32(n))
	}
	if err != nil {
		return tcpwire.Payload{}, err
	}
	r.filling = s
	return s.next(h.DataLen()), nil
}

// solicit answers an R2T (RFC 7143, 11.8). As Linux does, it serves one above the
// burst length, with any tag, or for data that was sent already.
func (r *handler) solicit(h *pdu.Header) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.find(h)
	switch {
	case err != nil:
		return err
	case !s.write:
		return errors.New("the target sent an R2T for a command that does not write")
	case h.Get(pdu.DesiredLen) == 0:
		return errors.New("the target sent an R2T for no data")
	}
	n, sent := h.Get(pdu.DesiredLen), s.moved
	s.moved = int(min(uint32(sent), h.Get(pdu.BufferOffset)))
	if err = s.follow(h, n); err == nil {
		// An R2T carries the next StatSN, and does not use it up.
		r.dataOut(s, h.Get(pdu.TTT), h.Get(pdu.StatSN), int(n))
	}
	s.moved = max(s.moved, sent)
	return err
}

// follow checks that a Data-In or an R2T about n bytes is the command's next, and counts it.
func (s *slot) follow(h *pdu.Header, n uint32) error {
	sn, off := h.Get(pdu.DataSN), h.Get(pdu.BufferOffset)
	switch {
	case sn-s.dataSN > s.empty:
		return fmt.Errorf("the target sent %v number %d where %d was due", h.Opcode(), sn, s.dataSN)
	case off != uint32(s.moved):
		return fmt.Errorf("the target's %v is for offset %d where %d was due", h.Opcode(), off, s.moved)
	case n > uint32(s.length-s.moved):
		return fmt.Errorf("the target's %v of %d bytes at %d ends outside a transfer of %d", h.Opcode(), n, off, s.length)
	}
	s.dataSN, s.empty = sn+1, 0
	s.steps++
	return nil
}

func (r *handler) status(h *pdu.Header, sense []byte) error {
	s, err := r.answer(h, sense)
	if s == nil {
		return err
	}
	return r.finish(s, h, sense)
}

func (r *handler) BatchEnd() { r.up.BatchEnd() }

func (r *handler) Sent(ids []uint64) {
	finished := false
	for _, id := range ids {
		if s := r.released(id); s != nil {
			finished = true
			if err := r.finish(s, &s.response, s.sense); err != nil {
				r.wire.Close(err)
			}
		}
	}
	if finished {
		r.up.BatchEnd()
	}
}
