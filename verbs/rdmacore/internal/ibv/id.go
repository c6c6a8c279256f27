//nolint:gocritic // cgo's own pointer checks compare 0 with 0
package ibv

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"net/netip"
	"syscall"
	"time"
	"unsafe"
)

// ID is an identifier of the connection manager, with an event channel of its
// own. One goroutine at a time may use it.
type ID struct {
	id       *C.struct_rdma_cm_id
	channel  *C.struct_rdma_event_channel
	events   waiter
	removed  bool // its device is going away
	wildcard bool // it listens on every device, future ones too
}

// NewID returns an ID for a reliable connection.
func NewID() (*ID, error) {
	C.shim_find_devices()
	id := new(ID)
	err := id.openChannel()
	if err == nil {
		var created *C.struct_rdma_cm_id
		result, errno := C.call_rdma_create_id(id.channel, &created, nil, C.RDMA_PS_TCP)
		id.id, err = created, check("rdma_create_id", result, errno)
	}
	if err != nil {
		id.Close()
		return nil, err
	}
	return id, nil
}

func (id *ID) openChannel() (err error) {
	if id.channel, err = C.call_rdma_create_event_channel(); id.channel == nil {
		return failed("rdma_create_event_channel", err)
	}
	if id.events, err = newWaiter(int(id.channel.fd)); err != nil {
		return err
	}
	id.events.period = removalCheck
	return id.events.rearm()
}

// Close frees id. On iWARP it waits for a Connect that has had no answer.
func (id *ID) Close() {
	if id.id != nil {
		id.letRemovedDeviceGo()
		C.call_rdma_destroy_id(id.id)
	}
	id.events.close()
	if id.channel != nil {
		C.call_rdma_destroy_event_channel(id.channel)
	}
}

// ResolveAddr starts to find the device that leads to addr, from source unless that is zero.
func (id *ID) ResolveAddr(source netip.Addr, addr netip.AddrPort, timeout time.Duration) error {
	var from *C.struct_sockaddr
	to, err := sockaddr(addr)
	if err == nil && source.IsValid() {
		from, err = sockaddr(netip.AddrPortFrom(source, 0))
	}
	if err != nil {
		return err
	}
	result, errno := C.call_rdma_resolve_addr(id.id, from, to, C.int(timeout.Milliseconds()))
	return check("rdma_resolve_addr", result, errno)
}

// ResolveRoute starts to find the path.
func (id *ID) ResolveRoute(timeout time.Duration) error {
	result, errno := C.call_rdma_resolve_route(id.id, C.int(timeout.Milliseconds()))
	return check("rdma_resolve_route", result, errno)
}

// Bind gives id a local address, and with it a device unless that is a wildcard or loopback.
func (id *ID) Bind(addr netip.AddrPort) error {
	local, err := sockaddr(addr)
	if err != nil {
		return err
	}
	result, errno := C.call_rdma_bind_addr(id.id, local)
	return check("rdma_bind_addr", result, errno)
}

// Listen makes a bound ID receive ConnectRequest events.
func (id *ID) Listen(backlog int) error {
	id.wildcard = !id.HasDevice()
	result, errno := C.call_rdma_listen(id.id, C.int(backlog))
	return check("rdma_listen", result, errno)
}

// LocalAddr returns the address that id is bound to.
func (id *ID) LocalAddr() netip.AddrPort { return addrPort(&id.id.src) }

// RemoteAddr returns the peer's address.
func (id *ID) RemoteAddr() netip.AddrPort { return addrPort(&id.id.dst) }

// Params is one side's part of a handshake, seen from this side.
type Params struct {
	ResponderResources, InitiatorDepth uint8
	Private                            []byte // at most MaxPrivate bytes
}

// MaxPrivate is the private data that every transport carries in a request.
const MaxPrivate = 56

// The most retries after a lost packet, and one fewer than "for ever" after a
// Send that found no receive.
const retries, notReadyRetries = 7, 6

func (p Params) with(qp *QP, call func(*C.struct_rdma_conn_param) error) error {
	private := C.CBytes(p.Private)
	defer C.free(private)
	return call(&C.struct_rdma_conn_param{
		private_data: private, private_data_len: C.uint8_t(len(p.Private)),
		responder_resources: C.uint8_t(p.ResponderResources), initiator_depth: C.uint8_t(p.InitiatorDepth),
		retry_count: retries, rnr_retry_count: notReadyRetries, qp_num: qp.qp.qp_num,
	})
}

// Connect sends the request. On the soft iWARP driver it waits for TCP to connect.
func (id *ID) Connect(qp *QP, p Params) error {
	return p.with(qp, func(param *C.struct_rdma_conn_param) error {
		result, errno := C.shim_connect(id.id, param)
		return check("rdma_connect", result, errno)
	})
}

// Establish answers a ConnectResponse event (rdma_establish(3)).
func (id *ID) Establish(qp *QP) error {
	if err := qp.Start(id, nil); err != nil {
		return err
	}
	result, errno := C.call_rdma_establish(id.id)
	return check("rdma_establish", result, errno)
}

// Accept grants the request that id came with. qp has been started.
func (id *ID) Accept(qp *QP, p Params) error {
	return p.with(qp, func(param *C.struct_rdma_conn_param) error {
		result, errno := C.call_rdma_accept(id.id, param)
		return check("rdma_accept", result, errno)
	})
}

// Reject turns down the request that id came with, if it is still open.
func (id *ID) Reject() { C.call_rdma_reject(id.id, nil, 0) }

// Disconnect tells the peer of the end, or acknowledges the peer's.
func (id *ID) Disconnect() { C.call_rdma_disconnect(id.id) }

// EventType is the kind of an Event.
type EventType uint32

// The events that are told apart. The others report a failure or need no action.
const (
	AddrResolved    EventType = C.RDMA_CM_EVENT_ADDR_RESOLVED
	RouteResolved   EventType = C.RDMA_CM_EVENT_ROUTE_RESOLVED
	ConnectRequest  EventType = C.RDMA_CM_EVENT_CONNECT_REQUEST
	ConnectResponse EventType = C.RDMA_CM_EVENT_CONNECT_RESPONSE
	Rejected        EventType = C.RDMA_CM_EVENT_REJECTED
	Established     EventType = C.RDMA_CM_EVENT_ESTABLISHED
	Disconnected    EventType = C.RDMA_CM_EVENT_DISCONNECTED
	DeviceRemoval   EventType = C.RDMA_CM_EVENT_DEVICE_REMOVAL
	AddrChange      EventType = C.RDMA_CM_EVENT_ADDR_CHANGE
)

func (t EventType) String() string { return C.GoString(C.call_rdma_event_str(C.uint(t))) }

// Event is a copy of an event, which has been acknowledged.
type Event struct {
	Type EventType
	// Status is a negative errno, or InfiniBand's reason for a rejection.
	Status int
	Params Params
	// Request is the new ID of a ConnectRequest. The caller closes it.
	Request *ID
}

// removalCheck is how often Next looks whether the device is still there. With a
// driver that cannot take a context back, such as rxe and siw, the kernel waits
// for all contexts to be closed before it would send the event.
const removalCheck = time.Second

// Next waits for an event. While it waits it allocates nothing.
func (id *ID) Next(ctx context.Context) (Event, error) {
	var raw *C.struct_rdma_cm_event
	err := id.events.await(ctx, func() error {
		if id.wildcard {
			C.shim_find_devices()
		}
		result, errno := C.call_rdma_get_cm_event(id.channel, &raw)
		switch {
		case result == 0 || !errors.Is(errno, syscall.EAGAIN):
			return check("rdma_get_cm_event", result, errno)
		case !id.removed && id.HasDevice() && isGone(id.id.verbs.device):
			return nil
		}
		return errno
	})
	if err != nil {
		return Event{}, err
	}
	if raw == nil {
		id.removed = true
		return Event{Type: DeviceRemoval}, nil
	}
	e, subject := Event{Type: EventType(raw.event), Status: int(raw.status)}, raw.id
	e.Params = Params{ResponderResources: uint8(raw.conn.responder_resources), InitiatorDepth: uint8(raw.conn.initiator_depth)}
	if raw.conn.private_data != nil {
		e.Params.Private = append([]byte(nil), unsafe.Slice((*byte)(raw.conn.private_data), raw.conn.private_data_len)...)
	}
	C.call_rdma_ack_cm_event(raw)
	switch e.Type {
	case DeviceRemoval:
		id.removed = true
	case ConnectRequest:
		e.Request, err = adopt(subject)
	}
	return e, err
}

// adopt moves a request off its listener's channel, or else turns it down.
func adopt(request *C.struct_rdma_cm_id) (*ID, error) {
	id := &ID{id: request}
	err := id.openChannel()
	if err == nil {
		result, errno := C.call_rdma_migrate_id(request, id.channel)
		err = check("rdma_migrate_id", result, errno)
	}
	if err != nil {
		id.Reject()
		id.Close()
		return nil, err
	}
	return id, nil
}
