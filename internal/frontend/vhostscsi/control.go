package vhostscsi

import (
	"context"
	"errors"

	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// The requests of the control queue (virtio 1.2, 5.6.6.2).
const (
	typeTaskManagement = 0
	typeQueryEvents    = 1
	typeSubscribe      = 2

	taskManagementLen = 24
	subtypeAt         = 4
	tmfAddressAt      = 8

	tmfClearACA   = 2
	tmfNexusReset = 4
	tmfLUNReset   = 5
	tmfLast       = 7
)

var errBadControl = errors.New("a control request is of no known type, or is cut short")

func (g *guest) serveControl(q *vhost.Queue) {
	for q.Wait() {
		if c := q.Next(); c != nil {
			answer := g.control(q, c)
			if len(answer) == 0 || len(answer) > c.Writable.Len {
				q.Fail(errBadControl)
			}
			c.Writable.Write(answer, 0)
			q.Complete(c, len(answer))
			q.Notify()
		}
	}
}

// control returns the answer to a request, or nil if it has none.
func (g *guest) control(q *vhost.Queue, c *vhost.Chain) []byte {
	var request [taskManagementLen]byte
	n := min(len(request), c.Readable.Len)
	if !c.Readable.Read(request[:n], 0) {
		return nil
	}
	switch kind := le.Uint32(request[:]); {
	case kind == typeTaskManagement && n == taskManagementLen:
		return []byte{g.manageTasks(q, request[:])}
	case kind == typeQueryEvents, kind == typeSubscribe:
		return []byte{4: responseOK} // with no events, which are those of optical drives
	}
	return nil
}

// manageTasks never reaches the LUN, where a reset would end other initiators' commands.
// A request cannot be taken back from the Disk, so it waits until every command that the
// guest has sent has ended with its own status. Then nothing is left to abort or to query.
func (g *guest) manageTasks(q *vhost.Queue, request []byte) (response uint8) {
	subtype := le.Uint32(request[subtypeAt:])
	switch {
	case !isOurs(request[tmfAddressAt:]):
		return responseBadTarget
	case subtype == tmfClearACA, subtype > tmfLast:
		return responseRejected
	case !q.Settle(firstRequestQueue):
		return responseFailure
	case subtype == tmfLUNReset:
		g.attention.CompareAndSwap(0, uint32(scsi.CodeLUNReset))
	case subtype == tmfNexusReset:
		g.attention.CompareAndSwap(0, uint32(scsi.CodeNexusLoss))
	}
	return responseOK
}

// serveEvents tells the guest of growth. It takes a buffer only when it has an event,
// so none is open when the queue stops.
func (g *guest) serveEvents(ctx context.Context, q *vhost.Queue) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.grown:
		}
		if q.Features&featureChange == 0 || !sendChange(q, scsi.CodeCapacityChanged) {
			g.attention.Store(uint32(scsi.CodeCapacityChanged))
		}
	}
}

// sendChange reports whether the guest had a buffer for the event (virtio 1.2, 5.6.6.3).
func sendChange(q *vhost.Queue, code scsi.Code) bool {
	const parameterChange = 3
	c := q.Next()
	if c == nil {
		return false
	}
	defer q.Notify()
	event := append(le.AppendUint32(nil, parameterChange), address[:]...)
	if event = append(event, code.ASC(), byte(code), 0, 0); c.Writable.Len < len(event) {
		event = nil
	}
	c.Writable.Write(event, 0)
	return q.Complete(c, len(event)) && event != nil
}
