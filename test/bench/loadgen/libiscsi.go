//go:build libiscsi

package main

/*
#cgo LDFLAGS: -liscsi
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <poll.h>
#include <stdlib.h>

enum { block_size = 512 };

// A process has one session.
static struct iscsi_context *session;
static int lun, failed, ended_count, *ended;
static struct scsi_iovec *buffers;

static int log_in(const char *text, int depth, char *memory, size_t size) {
	ended = calloc(depth, sizeof *ended);
	buffers = calloc(depth, sizeof *buffers);
	session = iscsi_create_context("iqn.2026-12.test:libiscsi");
	if (!ended || !buffers || !session)
		abort();
	for (int slot = 0; slot < depth; slot++)
		buffers[slot] = (struct scsi_iovec){memory + slot * size, size};
	struct iscsi_url *url = iscsi_parse_full_url(session, text);
	if (!url)
		return 1;
	lun = url->lun;
	iscsi_set_noautoreconnect(session, 1);
	return iscsi_set_session_type(session, ISCSI_SESSION_NORMAL) || iscsi_set_header_digest(session, ISCSI_HEADER_DIGEST_NONE) ||
	       iscsi_set_targetname(session, url->target) || iscsi_full_connect_sync(session, url->portal, lun);
}

static void end(struct iscsi_context *unused, int status, void *task, void *buffer) {
	failed |= status != SCSI_STATUS_GOOD;
	ended[ended_count++] = (struct scsi_iovec *)buffer - buffers;
	if (task)
		scsi_free_scsi_task(task);
}

static int submit(int write, int slot, uint64_t offset) {
	struct scsi_iovec *b = &buffers[slot];
	if (write)
		return !iscsi_write16_iov_task(session, lun, offset / block_size, NULL, b->iov_len, block_size, 0, 0, 0, 0, 0, end, b, b, 1);
	return !iscsi_read16_iov_task(session, lun, offset / block_size, b->iov_len, block_size, 0, 0, 0, 0, 0, end, b, b, 1);
}

// reap returns how many slots it has put into ended, or -1.
static int reap(void) {
	for (ended_count = 0; !ended_count;) {
		struct pollfd socket = {iscsi_get_fd(session), iscsi_which_events(session)};
		if (poll(&socket, 1, 0) > 0 && iscsi_service(session, socket.revents) < 0)
			return -1;
	}
	return failed ? -1 : ended_count;
}

static int *ended_slots(void) { return ended; }
static const char *last_error(void) { return iscsi_get_error(session); }
*/
import "C"

import (
	"crypto/rand"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() { drivers["libiscsi"] = openLibiscsi }

// libiscsi is a session to a LUN with blocks of 512 bytes.
type libiscsi struct {
	write C.int
	ended []C.int
}

func libiscsiError() error { return fmt.Errorf("libiscsi: %s", C.GoString(C.last_error())) }

func openLibiscsi(j job, url string) (queue, error) {
	memory, err := unix.Mmap(-1, 0, j.depth*j.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	_, _ = rand.Read(memory) // it never fails
	if C.log_in(C.CString(url), C.int(j.depth), (*C.char)(unsafe.Pointer(&memory[0])), C.size_t(j.size)) != 0 {
		return nil, libiscsiError()
	}
	q := &libiscsi{ended: unsafe.Slice(C.ended_slots(), j.depth)}
	if j.write {
		q.write = 1
	}
	return q, nil
}

func (q *libiscsi) submit(slot int, offset int64) error {
	if C.submit(q.write, C.int(slot), C.uint64_t(offset)) != 0 {
		return libiscsiError()
	}
	return nil
}

func (q *libiscsi) reap(slots []int) ([]int, error) {
	n := C.reap()
	if n < 0 {
		return nil, libiscsiError()
	}
	for _, slot := range q.ended[:n] {
		slots = append(slots, int(slot))
	}
	return slots, nil
}
