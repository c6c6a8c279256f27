package iser

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/verbs"
)

// Dialer connects to an iSER portal. It is an iscsi.Dialer.
type Dialer struct {
	Provider verbs.Provider
	Addr     string // host:port
}

// String returns the portal's address.
func (d Dialer) String() string { return d.Addr }

// At returns a Dialer for another portal.
func (d Dialer) At(addr string) iscsi.Dialer { return Dialer{d.Provider, addr} }

const (
	// wrsPerCommand is a registration, a Send and an invalidation.
	wrsPerCommand = 3
	// controlWRs is room for pings, their answers, task management and logout.
	controlWRs = 16
	// spareReceives takes the replies to those, and messages that nobody asked for.
	spareReceives = 16

	// servedReads is the soft iWARP driver's maximum, and a power of two because
	// that driver rounds up to one. issuedReads is 1 although an initiator never
	// reads, since that is what targets are tested with.
	servedReads, issuedReads = 128, 1

	// When memory is short, transfers shrink to fairTransfer, then the depth to
	// minDepth, then transfers to minTransfer.
	fairTransfer = 128 << 10
	minTransfer  = 8 << 10
	minDepth     = 4
)

// Dial connects, with queues and regions sized for what the device can grant.
func (d Dialer) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	end, err := d.Provider.Resolve(ctx, d.Addr)
	if err != nil {
		return nil, err
	}
	caps := end.Caps()
	limits, err := fit(want, caps)
	if err != nil {
		end.Reject()
		return nil, err
	}
	c := &conn{
		up:     up,
		limits: limits,
		caps:   caps,
		name:   d.Provider.Name(),
		slots:  make([]slot, limits.Depth),
		gone:   make(chan struct{}),
	}
	c.watcher, _ = up.(iscsi.KeyWatcher)
	link, err := end.Open(verbs.Config{
		SendQueue:  limits.Depth*wrsPerCommand + controlWRs,
		Receives:   limits.Depth + spareReceives,
		SendLen:    iserwire.MaxMessage,
		ReceiveLen: iserwire.MaxMessage,
		Regions:    limits.Depth,
		RegionLen:  limits.MaxTransfer,
		Memory:     limits.Memory,
	}, (*handler)(c))
	if err != nil {
		return nil, err
	}
	c.link = link
	c.tails, _ = link.(wirebuf.TailPoster)
	pool := mem.NewPool(link.Regions())
	for i := range c.slots {
		c.slots[i].lease = pool.Get() // so an admitted command never waits for a region
	}
	_, err = link.Establish(ctx, verbs.Params{
		IRD:     min(servedReads, caps.MaxIRD),
		ORD:     issuedReads,
		Private: iserwire.Private(caps.RemoteInvalidate),
	})
	if err == nil {
		err = c.adopt()
	}
	if err != nil {
		<-c.gone
		return nil, err
	}
	return c, nil
}

// fit lowers want to what a device can carry.
func fit(want iscsi.Limits, caps verbs.Caps) (iscsi.Limits, error) {
	got := want
	got.Depth = min(got.Depth, (caps.MaxSendQueue-controlWRs)/wrsPerCommand)
	got.MaxTransfer = min(got.MaxTransfer, caps.MaxRegionLen)
	if got.Depth < min(want.Depth, minDepth) || got.MaxTransfer < min(want.MaxTransfer, minTransfer) {
		return got, fmt.Errorf("the RDMA device is too small: it takes %d work requests and regions of %d bytes",
			caps.MaxSendQueue, caps.MaxRegionLen)
	}
	if budget := caps.MaxRegionMemory; budget > 0 {
		got.MaxTransfer = min(got.MaxTransfer, max(budget/got.Depth, fairTransfer, want.MinTransfer))
		got.Depth = min(got.Depth, max(budget/got.MaxTransfer, minDepth))
		// Below this the provider refuses to open, and says how much it needs.
		got.MaxTransfer = min(got.MaxTransfer, max(budget/got.Depth, minTransfer, want.MinTransfer))
	}
	return got, nil
}
