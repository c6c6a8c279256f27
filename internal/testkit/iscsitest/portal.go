// Package iscsitest is a scripted target behind an in-memory datamover, for the
// tests of the layers above the transport. It waits only on channels, so it
// works under testing/synctest.
package iscsitest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Portal is an iscsi.Dialer whose connections are served by a function.
type Portal struct {
	Name string
	// Refuse, if set, decides whether a Dial fails.
	Refuse func() error
	// Serve plays the target on a goroutine of its own. The connection ends when it returns.
	Serve func(c *Conn)
}

// ErrHungUp is the cause of a connection that Serve ended.
var ErrHungUp = errors.New("the scripted target hung up")

func (p *Portal) String() string { return cmp.Or(p.Name, "portal") }

// At returns a Portal of that name that Serve serves too.
func (p *Portal) At(addr string) iscsi.Dialer { return &Portal{addr, p.Refuse, p.Serve} }

// Dial implements iscsi.Dialer.
func (p *Portal) Dial(_ context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	if p.Refuse != nil {
		if err := p.Refuse(); err != nil {
			return nil, err
		}
	}
	m := &mover{up: up, limits: want, steps: map[uint16]uint32{}, requests: make(chan *Request, 1024), closed: make(chan struct{})}
	go func() {
		p.Serve(&Conn{Portal: p.String(), Window: 1024, mover: m, up: up})
		m.Close(ErrHungUp)
		up.Closed(m.cause)
	}()
	return m, nil
}

// mover is the initiator's end. Like a real one, it sends nothing before a Kick.
type mover struct {
	up       iscsi.Receiver
	limits   iscsi.Limits
	requests chan *Request
	closed   chan struct{}

	mu     sync.Mutex
	queued []*Request
	nudges int
	data   uint64
	steps  map[uint16]uint32
	ended  bool
	cause  error
}

func (m *mover) Limits() iscsi.Limits         { return m.limits }
func (m *mover) String() string               { return "memory" }
func (m *mover) Start(iscsi.Keys, bool) error { return nil }

func (m *mover) Offer(bool) pdu.Text {
	return pdu.Text{{Key: "InitialR2T", Value: "Yes"}, {Key: "ImmediateData", Value: "Yes"}, {Key: "FirstBurstLength", Value: "65536"}}
}

func (m *mover) Nudge() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nudges++
}

func (m *mover) Progress(commands []uint32) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, n := range m.steps {
		commands[i] = n
	}
	return m.data
}

func (m *mover) Send(h *pdu.Header, data []byte) {
	h.SetDataLen(len(data))
	m.queue(&Request{Header: *h, Data: bytes.Clone(data)})
}

func (m *mover) Command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	cdb, _ := h.CDB(ahs, new([pdu.MaxCDBLen]byte)) // a nil CDB fails the test that reads it
	m.queue(&Request{Header: *h, CDB: cdb, transfer: *t})
}

func (m *mover) Cancel(h *pdu.Header) {
	if err := m.up.Response(h, nil, iscsi.Placement{}); err != nil {
		m.Close(err)
	}
}

func (m *mover) queue(r *Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.ended {
		m.queued = append(m.queued, r)
	}
}

func (m *mover) Kick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.queued {
		m.requests <- r
	}
	m.queued = nil
}

func (m *mover) Close(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.ended {
		m.ended, m.cause, m.queued = true, cause, nil
		close(m.closed)
	}
}
