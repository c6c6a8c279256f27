//go:build blkio

package main

/*
#cgo LDFLAGS: -lblkio
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <blkio.h>

// A process has one queue.
static struct blkioq *queue;
static struct blkio_mem_region memory;

static char *attach(const char *path, size_t bytes) {
	struct blkio *device;
	if (blkio_create("virtio-blk-vhost-user", &device) || blkio_set_str(device, "path", path) || blkio_connect(device) ||
	    blkio_start(device) || blkio_alloc_mem_region(device, &memory, bytes) || blkio_map_mem_region(device, &memory))
		return NULL;
	queue = blkio_get_queue(device, 0);
	return memory.addr;
}

static void enqueue(bool write, size_t slot, uint64_t offset, size_t size) {
	char *buffer = (char *)memory.addr + slot * size;
	if (write)
		blkioq_write(queue, offset, buffer, size, buffer, 0);
	else
		blkioq_read(queue, offset, buffer, size, buffer, 0);
}

// This is no poll queue, so the library kicks the back end and then sleeps on the completion descriptor.
static int await(struct blkio_completion *ended, int most) { return blkioq_do_io(queue, ended, 1, most, NULL); }
*/
import "C"

import (
	"crypto/rand"
	"fmt"
	"syscall"
	"unsafe"
)

func init() { drivers["blkio"] = openBlkio }

// blkio is the front end of a vhost-user-blk socket, in place of a guest.
type blkio struct {
	job
	memory *C.char
	ended  []C.struct_blkio_completion
}

func blkioError() error { return fmt.Errorf("libblkio: %s", C.GoString(C.blkio_get_error_msg())) }

func openBlkio(j job, socket string) (queue, error) {
	memory := C.attach(C.CString(socket), C.size_t(j.depth*j.size))
	if memory == nil {
		return nil, blkioError()
	}
	_, _ = rand.Read(unsafe.Slice((*byte)(unsafe.Pointer(memory)), j.depth*j.size)) // it never fails
	ended := (*C.struct_blkio_completion)(C.calloc(C.size_t(j.depth), C.sizeof_struct_blkio_completion))
	return &blkio{j, memory, unsafe.Slice(ended, j.depth)}, nil
}

func (q *blkio) submit(slot int, offset int64) error {
	C.enqueue(C.bool(q.write), C.size_t(slot), C.uint64_t(offset), C.size_t(q.size))
	return nil
}

func (q *blkio) reap(slots []int) ([]int, error) {
	n := C.await(&q.ended[0], C.int(q.depth))
	if n < 0 && syscall.Errno(-n) != syscall.EINTR {
		return nil, blkioError()
	}
	for _, c := range q.ended[:max(n, 0)] {
		if c.ret != 0 {
			return nil, fmt.Errorf("a request failed: %w", syscall.Errno(-c.ret))
		}
		slots = append(slots, int(uintptr(c.user_data)-uintptr(unsafe.Pointer(q.memory)))/q.size)
	}
	return slots, nil
}
