package ibv

// #include "shim.h"
import "C"

import "unsafe"

// Access is a set of rights on memory.
type Access uint32

// The rights.
const (
	LocalWrite  Access = C.IBV_ACCESS_LOCAL_WRITE
	RemoteWrite Access = C.IBV_ACCESS_REMOTE_WRITE
	RemoteRead  Access = C.IBV_ACCESS_REMOTE_READ
	BindWindows Access = C.IBV_ACCESS_MW_BIND
	ZeroBased   Access = C.IBV_ACCESS_ZERO_BASED // for Bind
)

// Address returns the address of the first byte of b in this process.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Range is memory as a request names it.
type Range struct {
	Addr uint64
	Len  int
	Key  uint32
}

func (r Range) sge() C.struct_ibv_sge {
	return C.struct_ibv_sge{addr: C.uint64_t(r.Addr), length: C.uint32_t(r.Len), lkey: C.uint32_t(r.Key)}
}

// MR is a memory region.
type MR struct {
	mr    *C.struct_ibv_mr
	shift uint64 // from an Address to the one by which the device knows the byte
}

// Register pins b, whose first byte the device then knows as base. That has the same offset
// in a page as its Address. The caller keeps b mapped, and off any stack, until Close.
func (c *Context) Register(b []byte, base uint64, access Access) (*MR, error) {
	mr, errno := C.shim_reg_mr(c.pd, C.uintptr_t(Address(b)), C.size_t(len(b)), C.uint64_t(base), C.int(access))
	if mr == nil {
		return nil, failed("ibv_reg_mr", errno)
	}
	return &MR{mr, base - Address(b)}, nil
}

// Range names b, which lies in mr.
func (mr *MR) Range(b []byte) Range { return Range{Address(b) + mr.shift, len(b), uint32(mr.mr.lkey)} }

// RemoteKey returns the key for a peer.
func (mr *MR) RemoteKey() uint32 { return uint32(mr.mr.rkey) }

// Close kills the keys of mr, and unpins its memory.
func (mr *MR) Close() error {
	result, errno := C.call_ibv_dereg_mr(mr.mr)
	return check("ibv_dereg_mr", result, errno)
}

// Window is a memory window of type 2.
type Window C.struct_ibv_mw

// NewWindow returns a window that is not bound.
func (c *Context) NewWindow() (*Window, error) {
	w, errno := C.shim_alloc_mw(c.pd)
	if w == nil {
		return nil, failed("ibv_alloc_mw", errno)
	}
	return (*Window)(w), nil
}

// Key returns the key of the last Bind that was posted, or the first one.
func (w *Window) Key() uint32 { return uint32(w.rkey) }

// Close frees w, bound or not.
func (w *Window) Close() error {
	result, errno := C.shim_dealloc_mw((*C.struct_ibv_mw)(w))
	return check("ibv_dealloc_mw", result, errno)
}
