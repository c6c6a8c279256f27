//go:build cgo

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "shim.h"

#define DEFINE(result, name, parameters, arguments) \
	static result(*loaded_##name) parameters; \
	result call_##name parameters { return loaded_##name arguments; }
VERBS_SYMBOLS(DEFINE)
CM_SYMBOLS(DEFINE)
MLX5_SYMBOLS(DEFINE)

#define LOOK_UP(result, name, parameters, arguments) \
	if (!(loaded_##name = (result(*) parameters)dlsym(handle, #name))) \
		return strdup(dlerror());

char *shim_load(int library, const char *path)
{
	void *handle = dlopen(path, RTLD_NOW);
	if (!handle)
		return strdup(dlerror());
	switch (library) {
	case LIBRARY_VERBS:
		VERBS_SYMBOLS(LOOK_UP)
		break;
	case LIBRARY_CM:
		CM_SYMBOLS(LOOK_UP)
		break;
	case LIBRARY_MLX5:
		MLX5_SYMBOLS(LOOK_UP)
		break;
	}
	return NULL;
}

int shim_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int result = call_rdma_connect(id, param), failure = errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	errno = failure;
	return result;
}

struct ibv_mr *shim_reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, uint64_t base, int access)
{
	if (base != addr)
		return call_ibv_reg_mr_iova(pd, (void *)addr, length, base, access);
	return call_ibv_reg_mr(pd, (void *)addr, length, access);
}

struct ibv_mw *shim_alloc_mw(struct ibv_pd *pd)
{
	if (pd->context->alloc_mw)
		return pd->context->alloc_mw(pd, IBV_MW_TYPE_2);
	errno = EOPNOTSUPP;
	return NULL;
}

int shim_dealloc_mw(struct ibv_mw *mw)
{
	return mw->context->dealloc_mw(mw);
}

int shim_poll(struct poller *p, bool woken, bool arm)
{
	struct ibv_context *context = p->cq->context;

	// Arming yields one event, so one read empties the channel.
	if (woken) {
		struct ibv_cq *cq;
		void *unused;
		if (call_ibv_get_cq_event(p->cq->channel, &cq, &unused) == 0) {
			call_ibv_ack_cq_events(cq, 1);
			p->armed = false;
		} else if (errno != EAGAIN) {
			return -EIO;
		}
	}
	int n = context->poll_cq(p->cq, POLL_BATCH, p->wc);
	if (n == 0 && arm && !p->armed) {
		if (context->req_notify_cq(p->cq, 0))
			return -EIO;
		p->armed = true;
		// What came just before the arming makes no event.
		n = context->poll_cq(p->cq, POLL_BATCH, p->wc);
	}
	return n < 0 ? -EIO : n;
}

// Drivers report a failed post as an errno, as its negative, or as -1.
static int post_errno(int result)
{
	return result == -1 ? errno : abs(result);
}

int shim_post_recv(struct ibv_qp *qp, struct receive *list, int n)
{
	struct ibv_recv_wr *bad;

	for (int i = 0; i < n; i++) {
		list[i].wr.next = i + 1 < n ? &list[i + 1].wr : NULL;
		list[i].wr.sg_list = &list[i].sge;
		list[i].wr.num_sge = 1;
	}
	return post_errno(qp->context->post_recv(qp, &list->wr, &bad));
}

// configure follows mlx5dv_wr_mkey_configure(3).
static int configure(struct ibv_qp *qp, struct request *r)
{
	struct ibv_qp_ex *ex = call_ibv_qp_to_qp_ex(qp);
	struct mlx5dv_qp_ex *dv = call_mlx5dv_qp_ex_from_ibv_qp_ex(ex);
	// A key keeps its last signature unless it is told otherwise.
	struct mlx5dv_mkey_conf_attr conf = {.conf_flags = r->block_size ? 0 : MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR};

	r->mkey->lkey = r->mkey->rkey = r->wr.mw_rkey;
	ex->wr_start(ex);
	ex->wr_id = r->wr.wr_id;
	ex->wr_flags = r->wr.send_flags | IBV_SEND_INLINE;
	dv->wr_mkey_configure(dv, r->mkey, r->block_size ? 3 : 2, &conf);
	dv->wr_set_mkey_access_flags(dv, r->wr.mw_access_flags);
	if (r->tuples.length) {
		uint32_t blocks = r->sge.length / r->block_size;
		struct mlx5dv_mr_interleaved pattern[] = {
			{.addr = r->sge.addr, .bytes_count = r->block_size, .lkey = r->sge.lkey},
			{.addr = r->tuples.addr, .bytes_count = r->tuples.length / blocks, .lkey = r->tuples.lkey},
		};
		dv->wr_set_mkey_layout_interleaved(dv, blocks, 2, pattern);
	} else {
		dv->wr_set_mkey_layout_list(dv, 1, &r->sge);
	}
	if (r->block_size) {
		struct mlx5dv_sig_block_domain domain = {
			.sig_type = MLX5DV_SIG_TYPE_T10DIF,
			.dif = &r->dif,
			.block_size = r->block_size == 512 ? MLX5DV_BLOCK_SIZE_512 : MLX5DV_BLOCK_SIZE_4096,
		};
		struct mlx5dv_sig_block_attr signature = {.wire = &domain, .check_mask = r->check_mask};
		if (r->tuples.length) {
			// Tuples pass as they are, even bad ones.
			signature.mem = &domain;
			signature.flags = MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK;
			signature.copy_mask = 0xff;
		}
		dv->wr_set_mkey_sig_block(dv, &signature);
	}
	return ex->wr_complete(ex);
}

// post_chain posts requests that ibv_post_send can express, and returns how many it took.
static int post_chain(struct ibv_qp *qp, struct request *list, int n)
{
	struct ibv_send_wr *bad = NULL;

	for (int i = 0; i < n; i++) {
		list[i].wr.next = i + 1 < n ? &list[i + 1].wr : NULL;
		list[i].wr.sg_list = &list[i].sge;
		list[i].wr.num_sge = list[i].sge.length > 0;
	}
	int result = qp->context->post_send(qp, &list->wr, &bad);
	if (result) {
		errno = post_errno(result);
		return bad ? (struct request *)bad - list : 0;
	}
	// The next bind reads the current key from here, and posting does not store it.
	for (int i = 0; i < n; i++)
		if (list[i].wr.opcode == IBV_WR_BIND_MW)
			list[i].wr.mw->rkey = list[i].wr.mw_rkey;
	return n;
}

int shim_post_send(struct ibv_qp *qp, struct request *list, int n)
{
	for (int first = 0, end; first < n; first = end) {
		end = first + 1;
		if (list[first].wr.opcode == IBV_WR_DRIVER1) {
			if ((errno = post_errno(configure(qp, &list[first]))))
				return first;
			continue;
		}
		while (end < n && list[end].wr.opcode != IBV_WR_DRIVER1)
			end++;
		int taken = post_chain(qp, &list[first], end - first);
		if (first + taken < end)
			return first + taken;
	}
	errno = 0;
	return n;
}
