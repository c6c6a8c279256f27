// The stand-in's bookkeeping, and its contexts, keys and completion queues.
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

static void adopt(struct ibv_context *context, int n) { ((struct context *)context)->children += n; }

struct key *keys[KEYS];
static const char *const key_names[] = {[MR] = "mr", [WINDOW] = "window", [MKEY] = "mkey"};

struct key *new_key(int kind, struct ibv_pd *pd)
{
	static uint32_t index;
	do
		index = index % (KEYS - 1) + 1;
	while (keys[index]);
	struct key *key = keys[index] = make(key_names[kind], sizeof *key);
	key->kind = kind, key->pd = pd, key->value = index << 8;
	adopt(pd->context, 1);
	return key;
}

void free_key(struct key *key)
{
	for (int i = 0; i < KEYS; i++)
		rule(!keys[i] || !keys[i]->valid || keys[i]->parent != key, "an MR outlives the keys that point into it");
	keys[key->value >> 8] = NULL;
	adopt(key->pd->context, -1);
	discard(key_names[key->kind], key);
}

struct key *reach(struct ibv_pd *pd, uint32_t value, uint64_t addr, uint64_t length, unsigned access)
{
	struct key *key = value >> 8 < KEYS ? keys[value >> 8] : NULL;
	if (!key || !key->valid || key->value != value || key->pd != pd || (key->access & access) != access)
		return NULL;
	return addr - key->base <= key->length && length <= key->length - (addr - key->base) ? key : NULL;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	FAILS(NULL);
	struct key *key = new_key(MR, pd);
	key->valid = true, key->access = access, key->memory = addr, key->base = (uintptr_t)addr, key->length = length;
	key->mr = (struct ibv_mr){.addr = addr, .length = length, .lkey = key->value, .rkey = key->value};
	return &key->mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	LOCKED;
	free_key((struct key *)mr);
	return 0;
}

static struct ibv_mw *ibv_alloc_mw(struct ibv_pd *pd, unsigned type)
{
	FAILS(NULL);
	struct key *key = new_key(WINDOW, pd);
	key->mw = (struct ibv_mw){.context = pd->context, .rkey = key->value};
	return &key->mw;
}

static int ibv_dealloc_mw(struct ibv_mw *mw) { return ibv_dereg_mr((struct ibv_mr *)mw); }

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
	for (int i = 0; n && i < KEYS; i++)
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

// The stand-in's connection manager knows its device without a list.
struct ibv_device **ibv_get_device_list(int *n) { return calloc(1, sizeof(struct ibv_device *)); }

void ibv_free_device_list(struct ibv_device **list) { free(list); }

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	FAILS(NULL);
	struct context *context = make("context", sizeof *context);
	context->ibv = (struct ibv_context){
		.device = device, .async_fd = eventfd(0, EFD_CLOEXEC), .alloc_mw = ibv_alloc_mw, .dealloc_mw = ibv_dealloc_mw,
		.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv,
	};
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

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	FAILS(EIO);
	*attr = (struct ibv_device_attr){
		.max_qp_wr = 32768, .max_cqe = 1 << 22, .max_qp_rd_atom = 256, .max_qp_init_rd_atom = 16,
		.max_mw = KEYS, .device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B,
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
