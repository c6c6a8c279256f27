// The stand-in's bookkeeping, and its devices, contexts and completion queues.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>

#include "standin.h"

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int lock(void) { return pthread_mutex_lock(&mutex); }
void unlock(int *unused) { pthread_mutex_unlock(&mutex); }

void note(char kind, const char *text)
{
	FILE *log = fopen(getenv("STANDIN_LOG"), "ae");
	if (log) {
		fprintf(log, "%c%s\n", kind, text);
		fclose(log);
	}
}

bool fault(const char *name)
{
	const char *wanted = getenv("STANDIN_FAULT");
	return wanted && !strcmp(wanted, name);
}

bool rule(bool kept, const char *text)
{
	if (!kept)
		note('!', text);
	return kept;
}

void *make(const char *kind, size_t size)
{
	note('+', kind);
	return calloc(1, size);
}

void discard(const char *kind, void *object)
{
	note('-', kind);
	free(object);
}

void adopt(struct ibv_context *context, int n) { ((struct context *)context)->children += n; }

struct cq {
	struct ibv_cq ibv;
	bool armed;
	int unacknowledged;
	uint64_t size, added, taken;
	struct entry {
		struct ibv_wc wc;
		struct qp *qp;
		uint64_t frees;
	} entries[];
};

struct channel {
	struct ibv_comp_channel ibv;
	struct cq *cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	FAILS(NULL);
	struct channel *channel = make("completion channel", sizeof *channel);
	channel->ibv.fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	LOCKED;
	rule(!((struct channel *)channel)->cq, "a channel outlives its CQ");
	close(channel->fd);
	discard("completion channel", channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel, int vector)
{
	FAILS(NULL);
	if (size > PROFILE(context)->max_cqe)
		return errno = EINVAL, NULL;
	struct cq *cq = ((struct channel *)channel)->cq = make("cq", sizeof *cq + size * sizeof *cq->entries);
	cq->ibv.context = context, cq->ibv.channel = channel, cq->size = size;
	adopt(context, 1);
	return &cq->ibv;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	LOCKED;
	rule(!((struct cq *)cq)->unacknowledged, "every CQ event is acknowledged");
	((struct channel *)cq->channel)->cq = NULL;
	adopt(cq->context, -1);
	discard("cq", cq);
	return 0;
}

void complete(struct qp *qp, struct ibv_wc wc, uint64_t frees)
{
	struct cq *cq = qp->cq;
	if (rule(cq->added - cq->taken < cq->size, "the CQ has room"))
		cq->entries[cq->added++ % cq->size] = (struct entry){wc, qp, frees};
	if (cq->armed)
		eventfd_write(cq->ibv.channel->fd, 1);
	cq->armed = false;
}

static int poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc)
{
	LOCKED;
	struct cq *cq = (struct cq *)ibv;
	int n = 0;
	if (cq->added && cq->taken == cq->added)
		finish_late_read(cq->entries[0].qp);
	for (; n < room && cq->taken < cq->added; n++) {
		struct entry *e = &cq->entries[cq->taken++ % cq->size];
		wc[n] = e->wc;
		if (e->frees)
			e->qp->freed = e->frees;
	}
	// The library learns of a signature error while it polls.
	for (int i = 0; n && ((struct context *)ibv->context)->devx && i < KEYS; i++)
		if (keys[i] && keys[i]->pd->context == ibv->context)
			keys[i]->error_polled = keys[i]->error.err_type;
	return n;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited)
{
	LOCKED;
	((struct cq *)cq)->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user)
{
	eventfd_t one;
	if (eventfd_read(channel->fd, &one))
		return -1;
	((struct channel *)channel)->cq->unacknowledged++;
	*cq = &((struct channel *)channel)->cq->ibv;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) { ((struct cq *)cq)->unacknowledged -= n; }

// The stand-in's connection manager knows its devices without a list.
struct ibv_device **ibv_get_device_list(int *n) { return calloc(1, sizeof(struct ibv_device *)); }

void ibv_free_device_list(struct ibv_device **list) { free(list); }

static struct device {
	struct ibv_device ibv;
	struct context shared;
} devices[256];

const struct profile *device_profile(struct ibv_device *device) { return &profiles[(struct device *)device - devices]; }

static struct ibv_context calls(struct ibv_device *device, int async_fd)
{
	bool windows = device_profile(device)->windows != NO_WINDOW_CALLS;
	return (struct ibv_context){
		.device = device, .async_fd = async_fd, .alloc_mw = windows ? alloc_mw : NULL, .dealloc_mw = windows ? dealloc_mw : NULL,
		.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv,
	};
}

struct ibv_context *shared_context(int n)
{
	struct device *device = &devices[n];
	if (!device->shared.ibv.device) {
		device->ibv = (struct ibv_device){.dev_path = "/", .transport_type = profiles[n].iwarp ? IBV_TRANSPORT_IWARP : 0};
		strcpy(device->ibv.name, profiles[n].name);
		device->shared.ibv = calls(&device->ibv, -1);
	}
	return &device->shared.ibv;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	FAILS(NULL);
	struct context *context = make("context", sizeof *context);
	context->ibv = calls(device, eventfd(0, EFD_CLOEXEC));
	return &context->ibv;
}

int ibv_close_device(struct ibv_context *context)
{
	LOCKED;
	rule(!((struct context *)context)->children, "a context outlives its keys and queues");
	close(context->async_fd);
	discard("context", context);
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	FAILS(NULL);
	struct ibv_pd *pd = make("pd", sizeof *pd);
	pd->context = context;
	return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	LOCKED;
	discard("pd", pd);
	return 0;
}

int reported_ord(const struct profile *p) { return !strcmp(p->name, "qedr") && fault("qedr issues 256 reads") ? 256 : p->max_ord; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	FAILS(EIO);
	const struct profile *p = PROFILE(context);
	*attr = (struct ibv_device_attr){
		.max_qp_wr = p->max_qp_wr, .max_cqe = p->max_cqe, .max_qp_rd_atom = p->max_ird, .max_qp_init_rd_atom = reported_ord(p),
		.max_mw = p->max_mw, .device_cap_flags = p->window_flags,
		// hw/mlx4/main.c and hw/mlx5/mad.c take the vendor from the firmware.
		.vendor_id = fault("rebranded") ? 0xabcd : p->vendor, .vendor_part_id = p->part,
	};
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	attr->state = fault("port down") ? 1 : IBV_PORT_ACTIVE;
	return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	errno = EAGAIN;
	return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {}
const char *ibv_event_type_str(unsigned type) { return "an event"; }
const char *ibv_wc_status_str(unsigned status) { return "a failed request"; }
