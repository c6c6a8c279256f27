package ibv

// #include "shim.h"
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// PollBatch is the most completions that one Poll returns.
const PollBatch = C.POLL_BATCH

// CQ is a completion queue with its channel. Only Wake may be called from a
// second goroutine.
type CQ struct {
	channel *C.struct_ibv_comp_channel
	poller  *C.struct_poller
	events  waiter
	woken   bool
}

// NewCQ returns a queue with room for that many completions.
func (c *Context) NewCQ(size int) (*CQ, error) {
	q := &CQ{poller: &allocate[C.struct_poller](1)[0]}
	if err := q.create(c, size); err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

func (q *CQ) create(c *Context, size int) (err error) {
	if q.channel, err = C.call_ibv_create_comp_channel(c.context); q.channel == nil {
		return failed("ibv_create_comp_channel", err)
	}
	if q.poller.cq, err = C.call_ibv_create_cq(c.context, C.int(size), nil, q.channel, 0); q.poller.cq == nil {
		return failed("ibv_create_cq", err)
	}
	return q.Watch()
}

// FD returns the channel, which gets input when a completion has come.
func (q *CQ) FD() int { return int(q.channel.fd) }

// Unwatch takes the channel out of Go's poller. Neither Serve nor Wake works until Watch.
func (q *CQ) Unwatch() {
	q.events.close()
	q.events = waiter{}
}

// Watch undoes Unwatch.
func (q *CQ) Watch() (err error) {
	q.events, err = newWaiter(q.FD())
	return err
}

// Notice tells the next Poll with arm that the channel may have input.
func (q *CQ) Notice() { q.woken = true }

// Close frees q, after its QP.
func (q *CQ) Close() {
	q.events.close()
	if q.poller.cq != nil {
		C.call_ibv_destroy_cq(q.poller.cq)
	}
	if q.channel != nil {
		C.call_ibv_destroy_comp_channel(q.channel)
	}
	C.free(unsafe.Pointer(q.poller))
}

// Serve calls look until it is done: at once, after each Wake, when a completion has
// come, and while the process polls. look must Poll, and pass on last as arm.
func (q *CQ) Serve(look spin.Look) error { return q.events.serve(q.Notice, look) }

// Wake makes Serve call its function.
func (q *CQ) Wake() { q.events.interrupt() }

// Poll returns the next completions. They are valid until the next call. If there
// are none, arm makes the next one give the channel input.
func (q *CQ) Poll(arm bool) ([]Completion, error) {
	n := C.shim_poll(q.poller, C.bool(q.woken && arm), C.bool(arm))
	q.woken = q.woken && !arm
	if n < 0 {
		return nil, failed("ibv_poll_cq", syscall.Errno(-n))
	}
	return unsafe.Slice((*Completion)(&q.poller.wc[0]), n), nil
}

// Completion is the outcome of a request. After a failure only ID and Status mean anything.
type Completion C.struct_ibv_wc

// ID returns the request's ID.
func (c *Completion) ID() uint64 { return uint64(c.wr_id) }

// Status returns 0 for a success.
func (c *Completion) Status() Status { return Status(c.status) }

// Len returns the length of a received message.
func (c *Completion) Len() int { return int(c.byte_len) }

// Invalidated returns the key that a received message invalidated, or 0.
func (c *Completion) Invalidated() uint32 {
	// rxe passes on the kernel's flag, which has the value of a checksum flag that
	// no reliable connection sets. Missing it would have us invalidate a free window.
	if c.wc_flags&(C.IBV_WC_WITH_INV|C.IBV_WC_IP_CSUM_OK) == 0 {
		return 0
	}
	return uint32(c.invalidated_rkey)
}

// Status says why a request failed.
type Status uint32

// The failures that are told apart.
const (
	Flushed       Status = C.IBV_WC_WR_FLUSH_ERR
	RetriesRanOut Status = C.IBV_WC_RETRY_EXC_ERR
)

func (s Status) Error() string { return C.GoString(C.call_ibv_wc_status_str(C.uint(s))) }
