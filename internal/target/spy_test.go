package target

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/verbs"
)

// spy is the iwarp provider under the target. It can pose as a lesser device,
// and it shows what the target does with it.
type spy struct {
	verbs.Provider
	short   atomic.Bool // regions say that their last byte did not arrive
	lessen  func(*verbs.Caps)
	settled sync.Map     // has the last task tag of each batch that the target has finished
	closed  atomic.Int32 // connections whose end the target has heard of

	mu     sync.Mutex
	config verbs.Config
	events []event
}

// event is a chain that was posted, or a kick if it is empty. Of a Send, the
// chain keeps the iSCSI opcode in ID.
type event []verbs.WR

func (s *spy) take() []event {
	s.mu.Lock()
	defer s.mu.Unlock()
	events := s.events
	s.events = nil
	return events
}

// posted counts the Sends of an opcode since the last take.
func (s *spy) posted(opcode uint64) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		for _, wr := range e {
			if wr.Op == verbs.OpSend && wr.ID == opcode {
				n++
			}
		}
	}
	return n
}

func (s *spy) record(e event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

func (s *spy) Listen(addr string) (verbs.Listener, error) {
	l, err := s.Provider.Listen(addr)
	return spyListener{l, s}, err
}

type spyListener struct {
	verbs.Listener
	spy *spy
}

func (l spyListener) Accept() (verbs.Endpoint, error) {
	ep, err := l.Listener.Accept()
	return spyEndpoint{ep, l.spy}, err
}

type spyEndpoint struct {
	verbs.Endpoint
	spy *spy
}

func (e spyEndpoint) Caps() verbs.Caps {
	caps := e.Endpoint.Caps()
	if e.spy.lessen != nil {
		e.spy.lessen(&caps)
	}
	return caps
}

func (e spyEndpoint) Open(cfg verbs.Config, h verbs.Handler) (verbs.Conn, error) {
	caps := e.Caps()
	if cfg.SendQueue > caps.MaxSendQueue || cfg.RegionLen > caps.MaxRegionLen ||
		caps.MaxRegionMemory > 0 && cfg.Regions*cfg.RegionLen > caps.MaxRegionMemory {
		e.Reject()
		return nil, errors.New("the device cannot do that")
	}
	e.spy.mu.Lock()
	e.spy.config = cfg
	e.spy.mu.Unlock()
	c, err := e.Endpoint.Open(cfg, &spyHandler{Handler: h, spy: e.spy})
	return spyConn{c, e.spy, caps}, err
}

type spyHandler struct {
	verbs.Handler
	spy *spy
	tag atomic.Uint32
}

func (h *spyHandler) Received(msg []byte, invalidated verbs.Key) error {
	if len(msg) >= 76 {
		defer h.tag.Store(be.Uint32(msg[28+16:]))
	}
	return h.Handler.Received(msg, invalidated)
}

func (h *spyHandler) BatchEnd() {
	tag := h.tag.Swap(0)
	h.Handler.BatchEnd()
	if tag != 0 {
		h.spy.settled.Store(tag, true)
	}
}

func (h *spyHandler) Closed(cause error) {
	h.Handler.Closed(cause)
	h.spy.closed.Add(1)
}

type spyConn struct {
	verbs.Conn
	spy  *spy
	caps verbs.Caps
}

func (c spyConn) Regions() (regions []verbs.Region) {
	for _, r := range c.Conn.Regions() {
		regions = append(regions, spyRegion{r, c.spy})
	}
	return regions
}

type spyRegion struct {
	verbs.Region
	spy *spy
}

func (r spyRegion) Finish() verbs.Status {
	status := r.Region.Finish()
	if r.spy.short.Load() {
		status.Filled--
	}
	return status
}

func (c spyConn) Post(chain []verbs.WR) error {
	var e event
	chain = slices.Clone(chain)
	for i, wr := range chain {
		if r, ok := wr.Region.(spyRegion); ok {
			chain[i].Region = r.Region
		}
		if wr.Op == verbs.OpSend {
			wr.ID = uint64(wr.Local[0][28])
		} else if len(wr.Local) > c.caps.MaxSGE || wr.Op == verbs.OpReadInvalidate && !c.caps.ReadInvalidate {
			c.Close(errors.New("the device cannot do that"))
		}
		e = append(e, wr)
	}
	c.spy.record(e)
	return c.Conn.Post(chain)
}

func (c spyConn) Kick() {
	c.spy.record(nil)
	c.Conn.Kick()
}

// disk stands between the sessions and the files, as a disk that can be slow.
type disk struct {
	slow    atomic.Bool // every command needs a worker
	holding atomic.Pointer[chan struct{}]
	entered chan struct{} // a command has begun its I/O and is held
	done    atomic.Int32  // commands that a worker executed
}

// hold stops the I/O that begins from now on, until release.
func (d *disk) hold(t testing.TB) (release func()) {
	gate := make(chan struct{})
	d.holding.Store(&gate)
	release = sync.OnceFunc(func() {
		d.holding.Store(nil)
		close(gate)
	})
	t.Cleanup(release)
	return release
}

type diskNexus struct {
	session.Nexus
	*disk
}

func (n diskNexus) TryExecute(c *device.Command) bool {
	if n.slow.Load() || n.holding.Load() != nil {
		return false
	}
	n.Nexus.Execute(c) // so that the test does not depend on the file system
	return true
}

func (n diskNexus) Execute(c *device.Command) {
	if gate := n.holding.Load(); gate != nil {
		n.entered <- struct{}{}
		<-*gate
	}
	n.Nexus.Execute(c)
	n.done.Add(1)
}
