//nolint:gocritic // cgo's own pointer checks compare 0 with 0
package ibv

// #include <unistd.h>
// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Device describes the device and the port that an ID is bound to.
type Device struct {
	Name         string
	Port         int
	PortActive   bool
	IWARP        bool
	GUID         uint64
	Vendor, Part uint32

	AdvertisesWindows bool // of type 2
	Windows           int  // of any type; mlx4 has some and says 0

	MaxRequests, MaxCompletions int // in one queue
	MaxIRD, MaxORD              int
}

// HasDevice reports whether id is bound to a device.
func (id *ID) HasDevice() bool { return id.id.verbs != nil }

// Device asks for the limits of id's device.
func (id *ID) Device() (Device, error) {
	var attr C.struct_ibv_device_attr
	result, errno := C.call_ibv_query_device(id.id.verbs, &attr)
	if err := check("ibv_query_device", result, errno); err != nil {
		return Device{}, err
	}
	var port C.struct_ibv_port_attr
	result, errno = C.call_ibv_query_port(id.id.verbs, id.id.port_num, (*C.struct__compat_ibv_port_attr)(unsafe.Pointer(&port)))
	device := id.id.verbs.device
	d := Device{
		Name: C.GoString(&device.name[0]), IWARP: device.transport_type == C.IBV_TRANSPORT_IWARP,
		Port: int(id.id.port_num), PortActive: port.state == C.IBV_PORT_ACTIVE,
		MaxRequests: int(attr.max_qp_wr), MaxCompletions: int(attr.max_cqe),
		MaxIRD: int(attr.max_qp_rd_atom), MaxORD: int(attr.max_qp_init_rd_atom),
		GUID: uint64(attr.node_guid), Vendor: uint32(attr.vendor_id), Part: uint32(attr.vendor_part_id),
		AdvertisesWindows: attr.device_cap_flags&(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0,
		Windows:           int(attr.max_mw),
	}
	return d, check("ibv_query_port", result, errno)
}

// letRemovedDeviceGo drops librdmacm's hold on a device that is being removed.
// The library never closes its own context, and for a driver that cannot take
// one back, the removal waits until it is closed. The descriptors stay open, on
// another file, so that the library may still use and close them.
func (id *ID) letRemovedDeviceGo() {
	shared := id.id.verbs
	if shared == nil || !id.removed && !isGone(shared.device) {
		return
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return
	}
	defer null.Close()
	for _, fd := range []C.int{shared.cmd_fd, shared.async_fd} {
		_ = unix.Dup3(int(null.Fd()), int(fd), unix.O_CLOEXEC)
	}
}

// isGone reports whether the kernel has taken a device out of sysfs.
func isGone(device *C.struct_ibv_device) bool {
	if result, errno := C.access(&device.dev_path[0], C.F_OK); result == 0 || !errors.Is(errno, fs.ErrNotExist) {
		return false
	}
	_, err := os.Stat(filepath.Dir(C.GoString(&device.dev_path[0])))
	return err == nil // a container may hide all devices
}

// Context is a device, opened for one connection, with a protection domain.
// Sharing neither keeps keys and events to that connection, and Close frees
// whatever the kernel still holds for it.
type Context struct {
	context *C.struct_ibv_context
	pd      *C.struct_ibv_pd
	events  waiter
	mlx5    bool // it was opened for signature keys
}

// Open opens id's device.
func (id *ID) Open() (*Context, error) {
	opened, errno := C.call_ibv_open_device(id.id.verbs.device)
	if opened == nil {
		return nil, failed("ibv_open_device", errno)
	}
	return newContext(opened)
}

func newContext(opened *C.struct_ibv_context) (_ *Context, err error) {
	c := &Context{context: opened}
	if c.pd, err = C.call_ibv_alloc_pd(opened); c.pd == nil {
		err = failed("ibv_alloc_pd", err)
	} else {
		c.events, err = newWaiter(int(opened.async_fd))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close frees c. All that was made from it must be closed.
func (c *Context) Close() {
	c.events.close()
	if c.pd != nil {
		C.call_ibv_dealloc_pd(c.pd)
	}
	C.call_ibv_close_device(c.context)
}

// AwaitFailure waits until the device reports that it or a queue has failed, or
// until ctx ends.
func (c *Context) AwaitFailure(ctx context.Context) error {
	for {
		var event C.struct_ibv_async_event
		err := c.events.await(ctx, func() error {
			result, errno := C.call_ibv_get_async_event(c.context, &event)
			return check("ibv_get_async_event", result, errno)
		})
		if err != nil {
			return err
		}
		C.call_ibv_ack_async_event(&event)
		switch event.event_type {
		case C.IBV_EVENT_CQ_ERR, C.IBV_EVENT_QP_FATAL, C.IBV_EVENT_QP_REQ_ERR, C.IBV_EVENT_QP_ACCESS_ERR, C.IBV_EVENT_DEVICE_FATAL:
			return errors.New(C.GoString(C.call_ibv_event_type_str(event.event_type)))
		}
	}
}
