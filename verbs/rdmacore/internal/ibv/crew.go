package ibv

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// Job is a memory region that is made and freed in turns, without allocating.
type Job struct {
	job *C.struct_job
	mr  MR
}

// NewJob returns a Job that has no region. A Crew reports it by its tag.
func (c *Context) NewJob(tag int) *Job {
	j := &Job{job: &allocate[C.struct_job](1)[0]}
	j.job.pd, j.job.tag = c.pd, C.int(tag)
	return j
}

// Aim names the memory of the next region, as the arguments of Register do.
func (j *Job) Aim(b []byte, base uint64, access Access) {
	j.job.addr, j.job.length, j.job.base, j.job.access = C.uintptr_t(Address(b)), C.size_t(len(b)), C.uint64_t(base), C.int(access)
}

// MR returns the region, or nil.
func (j *Job) MR() *MR {
	if j.job.mr == nil {
		return nil
	}
	j.mr = MR{j.job.mr, uint64(j.job.base) - uint64(j.job.addr)}
	return &j.mr
}

// Do frees the region if there is one, and else makes it.
func (j *Job) Do() error {
	had := j.job.mr != nil
	C.shim_do_job(j.job)
	return j.Err(had)
}

// Err returns the outcome of the last turn, which freed a region or else made one.
func (j *Job) Err(freed bool) error {
	switch errno := syscall.Errno(j.job.error); {
	case errno == 0:
		return nil
	case freed:
		return failed("ibv_dereg_mr", errno)
	default:
		return failed("ibv_reg_mr", errno)
	}
}

// Close frees j and its region.
func (j *Job) Close() {
	if j.job.mr != nil {
		_ = j.Do() // closing the context frees it at the latest
	}
	C.free(unsafe.Pointer(j.job))
}

// Crew does Jobs side by side, on threads that Go does not know of. Goroutines would
// not do: one that sleeps in C keeps its processor until the runtime notices, which
// takes longer than a firmware command, so no more than GOMAXPROCS would overlap.
type Crew struct {
	crew   *C.struct_crew
	fd     int
	events waiter
}

// NewCrew returns a Crew of one thread, which grows to most as it is needed.
func NewCrew(most int) (_ *Crew, err error) {
	c := new(Crew)
	if c.fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	if c.events, err = newWaiter(c.fd); err == nil {
		if c.crew, err = C.shim_new_crew(C.int(most), C.int(c.fd)); c.crew != nil {
			return c, nil
		}
		err = failed("pthread_create", err)
	}
	c.events.close()
	unix.Close(c.fd)
	return nil, err
}

// Assign has a thread do j, which is the Crew's until Serve reports it or Close
// returns. The Crew does not grow beyond share for it. One goroutine at a time may call it.
func (c *Crew) Assign(j *Job, share int) { C.shim_assign(c.crew, j.job, C.int(share)) }

// Serve calls done with the tags of Jobs that have ended, until ctx ends.
func (c *Crew) Serve(ctx context.Context, done func(tags []int)) error {
	var tags []int
	defer context.AfterFunc(ctx, c.events.interrupt)()
	err := c.events.serve(func() {}, func(uintptr, bool) spin.Outcome {
		if ctx.Err() != nil {
			return spin.Done
		}
		tags = tags[:0]
		for job := C.shim_collect(c.crew); job != nil; job = job.next {
			tags = append(tags, int(job.tag))
		}
		if len(tags) == 0 {
			return spin.Nothing
		}
		done(tags)
		return spin.Drained
	})
	return cmp.Or(err, context.Cause(ctx))
}

// Close waits for the Jobs in progress, and drops the others. Serve must have returned.
func (c *Crew) Close() {
	C.shim_free_crew(c.crew)
	c.events.close()
	unix.Close(c.fd)
}
