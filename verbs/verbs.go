// Package verbs is the seam between iSER and an RDMA provider.
//
// A connection comes about in three steps, on either side: an [Endpoint] names
// the device, Open sizes the queues and regions for it, and Establish runs the
// handshake. After that, work goes down as chains of [WR] followed by a Kick,
// and events come up in batches through a [Handler].
//
// The provider owns the receive buffers and copies each Send as it is posted,
// so only regions and RDMA transfers ever borrow the caller's memory.
package verbs

import (
	"context"
	"errors"
	"net"
)

// Provider makes RDMA connections. Addresses are "host:port", IPv4 or IPv6.
type Provider interface {
	// Name returns the provider's name on the command line.
	Name() string
	// Resolve finds the device and the route to addr.
	Resolve(ctx context.Context, addr string) (Endpoint, error)
	// Listen waits for connections at addr. Port 0 picks a free port.
	Listen(addr string) (Listener, error)
}

// Listener yields the requests of connecting peers.
type Listener interface {
	// Accept returns the next request. A peer that is slow to start up delays
	// no other. After Close it returns net.ErrClosed.
	Accept() (Endpoint, error)
	Addr() net.Addr
	Close() error
}

// Endpoint is one end of a connection that has a device but no resources yet.
// Exactly one of Open and Reject must be called.
type Endpoint interface {
	Caps() Caps
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	// Request returns what the peer asked for, if the Endpoint was accepted.
	Request() Params
	// Open allocates the connection and posts its receives. If it succeeds,
	// h.Closed will be called. If it fails, the Endpoint is released.
	Open(cfg Config, h Handler) (Conn, error)
	// Reject releases the Endpoint, and turns away the peer if there is one.
	Reject()
}

// Caps describes what the device behind an Endpoint can do.
type Caps struct {
	// Registration names how regions are registered, for display.
	Registration string
	// Warning, unless it is empty, tells a user how a key reaches more than the bytes
	// of its Mapping, and what to do about it.
	Warning string
	// RemoteInvalidate is true if the peer may invalidate our keys.
	RemoteInvalidate bool
	// SinkNeedsKey is true if an RDMA Read must land in a Region with
	// RemoteWrite, as on iWARP.
	SinkNeedsKey bool
	// ReadInvalidate is true if OpReadInvalidate works.
	ReadInvalidate bool
	// MaxSGE is the most elements in WR.Local for a Read or a Write.
	// With 0, every Read and Write needs a Region.
	MaxSGE int
	// MaxSendQueue limits Config.SendQueue.
	MaxSendQueue int
	// MaxRegionLen limits Config.RegionLen.
	MaxRegionLen int
	// MaxRegionMemory, if not 0, limits Config.Regions times Config.RegionLen,
	// because the provider locks that much memory.
	MaxRegionMemory int
	// MaxIRD and MaxORD limit the fields of Params.
	MaxIRD, MaxORD int
}

// Config sizes a connection.
type Config struct {
	// SendQueue is the most work requests that the caller leaves outstanding.
	// One stops being outstanding when it or a later one completes, or when the
	// peer has answered it or a later one. The provider keeps the send queue's
	// credits, and signals as often as it needs to get them back.
	SendQueue int
	// Receives is the most messages that the peer sends without waiting.
	Receives int
	// SendLen and ReceiveLen are the sizes of the largest message each way.
	SendLen, ReceiveLen int
	// Regions is the number of regions, and RegionLen the most wire bytes in one.
	Regions, RegionLen int
	// Memory, if set, is the arena that most mapped buffers lie in. A provider
	// may register it once to save a copy. It outlives the connection.
	Memory []byte
}

// Params is what one side says in the handshake.
type Params struct {
	// IRD is how many RDMA Reads this side serves at once, and ORD how many it
	// issues. The provider lowers both to what the device and the peer allow.
	IRD, ORD int
	// Private is the consumer's own data. A transport may pad it with zeros.
	Private []byte
}

// Conn is a reliable connection. Its methods may be called from any goroutine.
// All but Establish may be called from a Handler, and never wait for the peer.
type Conn interface {
	// Regions returns the connection's regions. They end with it.
	Regions() []Region
	// Establish connects or accepts, and returns the peer's Params.
	// A failure closes the connection.
	Establish(ctx context.Context, p Params) (Params, error)
	// Post queues a chain behind all earlier ones. It does not keep the slice
	// and calls no Handler method, so the caller may hold a lock. An error ends
	// the link: some of the chain may have run, and Closed follows.
	Post(chain []WR) error
	// Kick starts everything posted so far. It may call the Handler, so the
	// caller must hold no lock that the Handler takes.
	Kick()
	// Nudge prompts a peer that may have missed our first message. It does
	// nothing on a transport that cannot have that fault.
	Nudge()
	// Close starts to end the link and returns at once; Handler.Closed reports
	// the end. With a nil cause, work already posted gets a moment to leave.
	// Otherwise the link is reset, and nothing that is still queued is sent.
	Close(cause error)
}

// Announcer is a Conn that can map long-lived memory of the caller's without a copy, as it
// can Config.Memory. Each key still covers one Mapping.
type Announcer interface {
	// Announce names memory that stays mapped until withdraw has returned or the link has
	// ended. With pin, all of its pages may be locked for that long, so none may be replaced.
	// It returns at once. withdraw may wait for the device, and no Region may map the memory by then.
	Announce(memory []byte, pin bool) (withdraw func())
}

// Handler receives a connection's events. No method may block.
type Handler interface {
	// Received delivers a Send, in order, on the receiving goroutine. msg is
	// valid only during the call. invalidated is the key that the Send
	// invalidated, or 0. An error ends the link.
	Received(msg []byte, invalidated Key) error
	// Completed reports that a signalled work request and all before it have
	// succeeded; Mapping.Late has the one exception. It may run on any goroutine,
	// also beside Received.
	Completed(id uint64)
	// BatchEnd follows one or more calls of the two methods above on the same
	// goroutine. It is the moment to kick.
	BatchEnd()
	// Closed is the last call, made once and after all others have returned.
	// It stands for the failure of all outstanding work: every key is dead, and
	// neither the provider nor a device can reach the caller's memory any more.
	// cause is the first reason for the end, or nil after an orderly Close.
	Closed(cause error)
}

// Errors that callers branch on, with errors.Is.
var (
	// ErrNoDevice means that no RDMA device serves the address. Trying again is useless.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrUnreachable means that nothing answered at the address.
	ErrUnreachable = errors.New("cannot reach the portal")
	// ErrRejected means that the peer turned the connection down.
	ErrRejected = errors.New("the peer rejected the RDMA connection")
	// ErrNotRDMA means that the peer accepted a stream but does not speak RDMA on it.
	ErrNotRDMA = errors.New("the peer does not speak iWARP")
)
