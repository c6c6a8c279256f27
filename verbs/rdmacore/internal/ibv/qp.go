//nolint:gocritic // cgo's own pointer checks compare 0 with 0
package ibv

// #include "shim.h"
import "C"

import (
	"errors"
	"syscall"
	"unsafe"
)

// QP is a reliable queue pair. The connection manager does not own it, since it
// is not on the manager's context.
//
// Requests are gathered in C memory and then posted in one call. One goroutine
// at a time may gather receives, and one may gather the others.
type QP struct {
	qp       *C.struct_ibv_qp
	receives []C.struct_receive
	requests []C.struct_request
	// plainSends is set once the library has refused a Send with Invalidate.
	plainSends bool
}

// NewQP returns a queue pair for id that is ready to take receives.
func (c *Context) NewQP(id *ID, cq *CQ, requests, receives int) (q *QP, err error) {
	q = &QP{receives: allocate[C.struct_receive](receives)[:0], requests: allocate[C.struct_request](requests)[:0]}
	attr := C.struct_ibv_qp_init_attr{
		send_cq: cq.poller.cq, recv_cq: cq.poller.cq, qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{max_send_wr: C.uint32_t(requests), max_recv_wr: C.uint32_t(receives), max_send_sge: 1, max_recv_sge: 1},
	}
	if c.mlx5 {
		q.qp, err = c.createSignatureQP(&attr)
	} else if q.qp, err = C.call_ibv_create_qp(c.pd, &attr); q.qp == nil {
		err = failed("ibv_create_qp", err)
	}
	if q.qp != nil {
		err = q.move(id, C.IBV_QPS_INIT, nil)
	}
	if err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

// Start makes q ready to send. INIT comes again because only now does the
// connection manager know whether the peer may read.
func (q *QP) Start(id *ID, accepted *Params) error {
	for _, state := range []C.uint{C.IBV_QPS_INIT, C.IBV_QPS_RTR, C.IBV_QPS_RTS} {
		if err := q.move(id, state, accepted); err != nil {
			return err
		}
	}
	return nil
}

func (q *QP) move(id *ID, state C.uint, accepted *Params) error {
	attr, mask := C.struct_ibv_qp_attr{qp_state: state}, C.int(0)
	result, errno := C.call_rdma_init_qp_attr(id.id, &attr, &mask)
	if err := check("rdma_init_qp_attr", result, errno); err != nil {
		return err
	}
	if accepted != nil { // the manager has only what the peer asked for
		attr.max_dest_rd_atomic, attr.max_rd_atomic = C.uint8_t(accepted.ResponderResources), C.uint8_t(accepted.InitiatorDepth)
	}
	result, errno = C.call_ibv_modify_qp(q.qp, &attr, mask)
	return check("ibv_modify_qp", result, errno)
}

// Halt stops all work, ours and the peer's.
func (q *QP) Halt() {
	C.call_ibv_modify_qp(q.qp, &C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}, C.IBV_QP_STATE)
}

// Close frees q, after the windows that are bound through it.
func (q *QP) Close() {
	if q.qp != nil {
		C.call_ibv_destroy_qp(q.qp)
	}
	C.free(unsafe.Pointer(unsafe.SliceData(q.receives)))
	C.free(unsafe.Pointer(unsafe.SliceData(q.requests)))
}

// Receive gathers a receive.
func (q *QP) Receive(id uint64, into Range) {
	q.receives = q.receives[:len(q.receives)+1]
	r := &q.receives[len(q.receives)-1]
	r.wr.wr_id, r.sge = C.uint64_t(id), into.sge()
}

// PostReceives posts the receives that were gathered.
func (q *QP) PostReceives() error {
	list := q.receives
	if len(list) == 0 {
		return nil
	}
	q.receives = list[:0]
	return check("ibv_post_recv", C.shim_post_recv(q.qp, &list[0], C.int(len(list))), nil)
}

func (q *QP) gather(id uint64, opcode C.uint, local Range) *C.struct_request {
	q.requests = q.requests[:len(q.requests)+1]
	r := q.last()
	*r = C.struct_request{sge: local.sge()} // rxe refuses a bind with leftovers in other fields
	r.wr.wr_id, r.wr.opcode = C.uint64_t(id), opcode
	return r
}

func (q *QP) last() *C.struct_request { return &q.requests[len(q.requests)-1] }

// Send gathers a Send, which invalidates a key of the peer's unless that is 0 or the
// library cannot. The peer's completion tells it which.
func (q *QP) Send(id uint64, message Range, invalidate uint32) {
	wr := &q.gather(id, C.IBV_WR_SEND, message).wr
	if invalidate != 0 && !q.plainSends {
		// The soft iWARP library looks for the key in the field of a Write.
		wr.opcode, wr.invalidate_rkey, wr.rkey = C.IBV_WR_SEND_WITH_INV, C.uint32_t(invalidate), C.uint32_t(invalidate)
	}
}

// Write gathers an RDMA Write.
func (q *QP) Write(id uint64, from Range, key uint32, addr uint64) {
	wr := &q.gather(id, C.IBV_WR_RDMA_WRITE, from).wr
	wr.rkey, wr.remote_addr = C.uint32_t(key), C.uint64_t(addr)
}

// Read gathers an RDMA Read.
func (q *QP) Read(id uint64, into Range, key uint32, addr uint64) {
	wr := &q.gather(id, C.IBV_WR_RDMA_READ, into).wr
	wr.rkey, wr.remote_addr = C.uint32_t(key), C.uint64_t(addr)
}

// Bind gathers a request that points a free window at b, which lies in mr.
func (q *QP) Bind(id uint64, w *Window, key uint32, mr *MR, b []byte, access Access) {
	wr := &q.gather(id, C.IBV_WR_BIND_MW, Range{}).wr
	wr.mw, wr.mw_rkey, wr.mw_mr = (*C.struct_ibv_mw)(w), C.uint32_t(key), mr.mr
	wr.mw_addr, wr.mw_length, wr.mw_access_flags = C.uint64_t(mr.Range(b).Addr), C.uint64_t(len(b)), C.uint(access)
}

// Invalidate gathers a request that kills a valid key of a Window or a SignatureKey.
func (q *QP) Invalidate(id uint64, key uint32) {
	q.gather(id, C.IBV_WR_LOCAL_INV, Range{}).wr.invalidate_rkey = C.uint32_t(key)
}

// Fence makes the request that was gathered last wait for earlier Reads.
func (q *QP) Fence() { q.last().wr.send_flags |= C.IBV_SEND_FENCE }

// Signal asks for the completion of the request that was gathered last, if there is one.
func (q *QP) Signal() {
	if len(q.requests) > 0 {
		q.last().wr.send_flags |= C.IBV_SEND_SIGNALED
	}
}

// Post posts the requests that were gathered. With an error it returns the ID
// of the first that may not have been taken.
func (q *QP) Post() (uint64, error) {
	list := q.requests
	if len(list) == 0 {
		return 0, nil
	}
	q.requests = list[:0]
	taken, errno := C.shim_post_send(q.qp, &list[0], C.int(len(list)))
	if rest := list[taken:]; len(rest) > 0 && rest[0].wr.opcode == C.IBV_WR_SEND_WITH_INV && isUnsupported(errno) {
		// No flag tells of it: bnxt_re lacks the opcode before rdma-core 47, and erdma before 60.
		q.plainSends, list = true, rest
		for i := range list {
			if wr := &list[i].wr; wr.opcode == C.IBV_WR_SEND_WITH_INV {
				wr.opcode, wr.invalidate_rkey, wr.rkey = C.IBV_WR_SEND, 0, 0
			}
		}
		taken, errno = C.shim_post_send(q.qp, &list[0], C.int(len(list)))
	}
	if int(taken) < len(list) {
		return uint64(list[taken].wr.wr_id), failed("ibv_post_send", errno)
	}
	return 0, nil
}

func isUnsupported(errno error) bool {
	return errors.Is(errno, syscall.EINVAL) || errors.Is(errno, syscall.EOPNOTSUPP)
}
