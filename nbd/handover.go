package nbd

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/iserctl/iserctl/block"
)

// A hand-over waits for the Disk, but not for a client. It can interrupt one at any byte:
//
//   - What the client has sent and we have not acted on goes along as input.
//   - So does a read whose reply has not begun. The next Server runs it again.
//   - Any other reply that the client has not taken is owed to it. Of a read's
//     data, one piece goes along, and the next Server reads the rest again.

// handOverGrace is how long clients have to take their replies from this Server.
const handOverGrace = 250 * time.Millisecond

// errHandOver stops a connection that another Server is to go on with.
var errHandOver = fmt.Errorf("%w, and hands its clients over", block.ErrShutdown)

// Client is a socket client on its way from one Server to the next, which may be in
// another process and of a later version.
type Client struct {
	Socket *os.File
	// State is what the client has negotiated, and where its streams stand. It holds
	// data of the disk: up to one write and 256 KiB of one read.
	State []byte
}

// stateVersion rises when an older Server would misunderstand a clientState.
const stateVersion = 1

// clientState is Client.State, as gob. Its fields can never be renamed.
type clientState struct {
	Version                          int
	Stage                            stage
	NoZeroes, Structured, Allocation bool
	Wrote, Flushed                   bool
	Input                            []byte
	Refusal                          status
	Owed                             []remainder
}

// HandOver is Shutdown for a Server whose socket clients go on with another, through
// [Server.Adopt]. Close the listeners first, and wait for Serve to return. The
// caller must close the sockets. If ctx ends, clients that still wait for the Disk are dropped.
//
// A SharedDisk gets a flush for each client, and keeps a loss of writes that one of them
// has not heard of. Pass that on to the next Server's Disk.
func (s *Server) HandOver(ctx context.Context) (clients []Client, err error) {
	defer time.AfterFunc(s.handOverGrace, s.divert).Stop()
	err = s.end(ctx, errHandOver)
	s.mu.Lock()
	conns := s.kept
	s.kept = nil
	s.mu.Unlock()
	settled := s.leaveAll(ctx, conns)
	for _, c := range conns {
		clients = append(clients, Client{c.kept, c.state(settled && c.flushed)})
	}
	return clients, err
}

// divert ends the writing to socket clients.
func (s *Server) divert() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.peers {
		if c, isClient := p.(*conn); isClient {
			c.diverted.Store(true)
			_ = c.nc.SetWriteDeadline(longAgo) // fails only once closed
		}
	}
}

// handingOver reports whether c has stopped for a hand-over, and its streams are intact.
func (c *conn) handingOver() bool {
	return errors.Is(context.Cause(c.ctx), errHandOver) && c.open.Err() == nil
}

// keep follows the end of c's goroutines. If c is being handed over, it puts c among those for HandOver.
func (s *Server) keep(c *conn) (kept bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	nc, canCopy := c.nc.(interface{ File() (*os.File, error) })
	if !canCopy || !c.handingOver() {
		return false, nil
	}
	if c.kept, err = nc.File(); err != nil {
		return false, fmt.Errorf("hand a client over: %w", err)
	}
	s.kept = append(s.kept, c)
	return true, nil
}

func (c *conn) state(flushed bool) []byte {
	var b bytes.Buffer
	_ = gob.NewEncoder(&b).Encode(clientState{ // it holds only bytes and numbers
		Version: stateVersion, Stage: c.terms.stage, NoZeroes: c.terms.noZeroes, Structured: c.terms.structured, Allocation: c.terms.allocation,
		Wrote: c.out.wrote, Flushed: flushed, Input: slices.Concat(c.out.unanswered, c.input), Refusal: c.refusal, Owed: c.owed,
	})
	return b.Bytes()
}

// Adopt goes on with the clients of another Server's [Server.HandOver], whose Disk
// must have been the same storage. It closes their Sockets, and reports a client that it
// cannot serve to OnDrop. Call it once, before Serve.
func (s *Server) Adopt(clients []Client) {
	var conns []*conn
	for _, client := range clients {
		if c, err := s.unpack(client); err != nil {
			s.report(fmt.Errorf("take over a client: %w", err))
		} else {
			conns = append(conns, c)
		}
	}
	s.awaitJoins = s.joinAll(conns)
	for _, c := range conns {
		if err := s.startClient(c); err != nil {
			s.report(err)
			s.awaitJoins()
			c.leaveDisk()
			c.close()
		}
	}
}

func (s *Server) unpack(client Client) (*conn, error) {
	defer client.Socket.Close()
	state, err := parseState(client.State, s.disk.Geometry())
	if err != nil {
		return nil, err
	}
	nc, err := net.FileConn(client.Socket)
	if err != nil {
		return nil, err
	}
	c, err := s.newClient(nc)
	if err != nil {
		return nil, errors.Join(err, nc.Close())
	}
	c.terms = terms{state.Stage, state.NoZeroes, state.Structured, state.Allocation}
	c.out.wrote, c.flushed, c.input, c.refusal, c.owed = state.Wrote, state.Flushed, state.Input, state.Refusal, state.Owed
	return c, nil
}

func parseState(b []byte, g block.Geometry) (state clientState, err error) {
	outside := func(r remainder) bool {
		h := header{cmd: cmdRead, off: uint64(r.Off), size: uint32(r.Size)}
		_, verdict := h.check(&g, terms{})
		return r.Size != 0 && (verdict != statusOK || int64(h.size) != r.Size || state.Stage != transmitting)
	}
	switch err := gob.NewDecoder(bytes.NewReader(b)).Decode(&state); {
	case state.Version > stateVersion:
		return state, errors.New("its state is that of a newer version")
	case err != nil, state.Version != stateVersion, state.Stage > transmitting, slices.ContainsFunc(state.Owed, outside):
		return state, errors.New("its state is damaged, or does not fit the disk")
	}
	return state, nil
}

// unfinished returns the input that brings another receiver to where r is, and the
// verdict on the write with which that begins. Of a write in pieces, it has what is not stored.
func (r *receiver) unfinished() (input []byte, refusal status) {
	s := r.slot
	if s == nil {
		return slices.Clone(r.buf[:r.held]), r.conn.refusal
	}
	h, got := header{cmd: cmdWrite, cookie: s.cookie, off: uint64(s.Off), size: uint32(s.Size)}, s.Buf
	if s.FUA {
		h.flags = cmdFlagFUA
	}
	if r.piece != nil {
		h.off, h.size, got = h.off+uint64(r.stored), h.size-uint32(r.stored), r.piece
	} else if r.verdict != statusOK {
		h.size = uint32(r.unread)
	}
	return slices.Concat(h.append(nil), got[:len(got)-len(r.missing)], r.buf[:r.held]), r.verdict
}

// replay acts on the input that came with the client, as if it had just been read.
func (r *receiver) replay() error {
	c := r.conn
	for len(c.input) > 0 {
		first, second := r.Space()
		n := copy(first, c.input)
		n += copy(second, c.input[n:])
		c.input = c.input[n:]
		if _, err := r.Received(n); err != nil {
			return err
		}
	}
	c.input = nil
	r.Idle()
	return nil
}

// inherit gives the writer what the client is owed. Until that is out, the client lags.
func (r *replier) inherit() {
	if c := r.conn; len(c.owed) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.inherited, c.owed, r.busy = c.owed, nil, true
		r.lagging.Store(true)
		r.wake <- struct{}{}
	}
}

// sendInherited needs the turn, and returns as settle does.
func (r *replier) sendInherited() (more bool) {
	owed := r.inherited
	r.inherited = nil
	return r.settle(0, r.finishLag(owed...))
}

// divert keeps the batch for the next Server. It needs the turn, and returns as settle does.
func (r *replier) divert() (more bool) {
	c, size := r.conn, 0
	for i, s := range r.batch {
		switch size += s.replyLen(); {
		case i == 0 && r.sent > 0:
			c.owed = append(c.owed, r.remainder())
		case s.cmd == cmdRead && s.status == statusOK:
			h := header{cmd: cmdRead, cookie: s.cookie, off: uint64(s.Off), size: uint32(s.Size)}
			r.unanswered = h.append(r.unanswered)
		default:
			c.owed = append(c.owed, remainder{Bytes: slices.Clone(s.head)})
		}
	}
	r.keepFailures(r.batch) // there may be no next Server
	return r.settle(size-r.sent, nil)
}
