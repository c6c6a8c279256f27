// The stand-in's queue pairs.
#include "standin.h"

struct posted_receive {
	uint64_t id;
	struct ibv_sge sge;
};

enum { QPS = 256 };
static struct qp *qps[QPS];

struct qp *find_qp(uint32_t number) { return qps[number % QPS]; }

static bool fits(const struct profile *p, struct ibv_qp_cap *cap)
{
	if (p->trims_queues && cap->max_send_wr > p->max_qp_wr)
		cap->max_send_wr = p->max_qp_wr;
	if (p->trims_queues && cap->max_recv_wr > p->max_qp_wr)
		cap->max_recv_wr = p->max_qp_wr;
	// providers/mlx5/verbs.c, mlx5_calc_send_wqe: room for a bind, and then for the data.
	uint64_t data = cap->max_inline_data ? cap->max_inline_data + 4 : 0, list = cap->max_send_sge * 16;
	uint64_t entry = (192 + (data > list ? data : list) + 63) / 64 * 64;
	return cap->max_send_wr <= p->max_qp_wr && cap->max_recv_wr <= p->max_qp_wr && cap->max_inline_data <= p->max_inline &&
	       cap->max_send_sge <= p->max_sge && cap->max_recv_sge <= p->max_sge &&
	       (!p->send_queue_bytes || cap->max_send_wr * entry <= p->send_queue_bytes);
}

struct qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_qp_cap *cap)
{
	if (!fits(PROFILE(pd->context), cap))
		return errno = EINVAL, NULL;
	static uint32_t number;
	while (find_qp(++number))
		;
	struct qp *qp = qps[number % QPS] = make("qp", sizeof *qp);
	qp->ibv.context = pd->context, qp->ibv.qp_num = number, qp->pd = pd, qp->cq = (struct cq *)cq, qp->cap = *cap;
	qp->receives = calloc(cap->max_recv_wr, sizeof *qp->receives);
	return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	FAILS(NULL);
	return (struct ibv_qp *)new_qp(pd, attr->send_cq, &attr->cap);
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	for (int i = 0; i < KEYS; i++)
		rule(!keys[i] || !keys[i]->valid || keys[i]->bound != qp, "a QP outlives the windows that are bound through it");
	if (qp->peer)
		qp->peer->peer = NULL;
	qps[ibv->qp_num % QPS] = NULL;
	free(qp->receives);
	discard("qp", qp);
	return 0;
}

static struct posted_receive *next_receive(struct qp *qp)
{
	return qp->receives_taken < qp->receives_posted ? &qp->receives[qp->receives_taken++ % qp->cap.max_recv_wr] : NULL;
}

static void halt(struct qp *qp)
{
	qp->state = IBV_QPS_ERR;
	for (struct posted_receive *r; (r = next_receive(qp));)
		complete(qp, (struct ibv_wc){.wr_id = r->id, .status = IBV_WC_WR_FLUSH_ERR}, 0);
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	FAILS(EIO);
	struct qp *qp = (struct qp *)ibv;
	const struct profile *p = PROFILE(ibv->context);
	// As hw/mlx5/qp.c, hw/mlx4/qp.c, hw/irdma/verbs.c, hw/qedr/verbs.c and hw/hns/hns_roce_qp.c do.
	if ((mask & QP_MAX_RD_ATOMIC && attr->max_rd_atomic > p->max_ord) || (mask & QP_MAX_DEST_RD_ATOMIC && attr->max_dest_rd_atomic > p->max_ird))
		return EINVAL;
	if (mask & QP_MAX_RD_ATOMIC)
		qp->ord = attr->max_rd_atomic;
	if (mask & QP_MAX_DEST_RD_ATOMIC)
		qp->ird = attr->max_dest_rd_atomic;
	if (mask & QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (!(mask & IBV_QP_STATE))
		return 0;
	unsigned to = attr->qp_state;
	if (!rule(!p->iwarp || to != IBV_QPS_RTS, "on iWARP only the connection manager moves a QP to RTS"))
		return EINVAL; // hw/irdma/verbs.c, irdma_modify_qp
	if (to == IBV_QPS_ERR)
		halt(qp);
	else if (!rule(to == qp->state + 1 || (to == IBV_QPS_INIT && qp->state == to), "a QP goes through INIT, RTR and RTS"))
		return EINVAL;
	qp->state = to;
	return 0;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	FAILS(EIO);
	struct qp *qp = (struct qp *)ibv;
	if (qp->state == IBV_QPS_ERR && PROFILE(ibv->context)->refuses_after_error)
		return *bad = wr, -EINVAL;
	for (; wr; wr = wr->next) {
		if (!rule(qp->state && qp->receives_posted - qp->receives_taken < qp->cap.max_recv_wr, "the receive queue is ready, and has room"))
			return ENOMEM;
		qp->receives[qp->receives_posted++ % qp->cap.max_recv_wr] = (struct posted_receive){wr->wr_id, *wr->sg_list};
	}
	return 0;
}

// move copies between wire and the memory behind a key.
static bool move(struct qp *qp, uint32_t value, uint64_t addr, char *wire, uint64_t length, unsigned access)
{
	if (!length)
		return true;
	struct key *key = reach(qp->pd, value, addr, length, access);
	bool inbound = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	bool remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	if (!key || (key->kind == WINDOW && (!remote || key->bound != qp)))
		return false;
	if (key->block)
		return move_blocks(key, addr, wire, length, inbound);
	char *memory = key->memory + (addr - key->base);
	memcpy(inbound ? memory : wire, inbound ? wire : memory, length);
	if (access == IBV_ACCESS_REMOTE_WRITE && length > 4096 && fault("flips a bit"))
		memory[4096] ^= 1;
	if (inbound && key->kind == MKEY && fault("spoils plain mkeys"))
		memory[0] ^= 1;
	return true;
}

static bool invalidate(struct qp *qp, uint32_t value, bool remote)
{
	struct key *key = value >> 8 < KEYS ? keys[value >> 8] : NULL;
	const struct profile *p = PROFILE(qp->pd->context);
	if (!key || key->value != value || key->pd != qp->pd || (key->kind == MR && !(remote && p->peer_invalidates_mrs)) ||
	    !rule(key->valid, "only a valid key is invalidated"))
		return false;
	if (!remote && (p->local_invalidation_is_void || fault("keeps keys")))
		return true;
	if (remote && key->kind == MKEY && !(key->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE))
		return false;
	key->valid = false;
	return true;
}

static bool bind_window(struct qp *qp, struct ibv_send_wr *wr)
{
	struct key *key = (struct key *)wr->mw;
	const struct profile *p = PROFILE(qp->pd->context);
	unsigned needs = IBV_ACCESS_MW_BIND | (wr->mw_access_flags & IBV_ACCESS_REMOTE_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
	struct key *parent = reach(qp->pd, wr->mw_mr->lkey, wr->mw_addr, wr->mw_length, needs);
	if (key->valid ? p->local_invalidation_is_void || fault("keeps keys") : !parent && fault("ignores iova"))
		return false; // the caller could not know
	if (!rule(parent && !key->valid && !wr->num_sge && !wr->invalidate_rkey && wr->mw->rkey == key->value,
		  "a bind names a free window by its current key, and memory that allows it"))
		return false;
	key->valid = true, key->value = wr->mw_rkey, key->access = wr->mw_access_flags, key->parent = parent, key->bound = qp;
	key->base = wr->mw_addr, key->length = wr->mw_length, key->memory = parent->memory + (wr->mw_addr - parent->base);
	if (key->access & ACCESS_ZERO_BASED && p->zero_based != ZERO_BASED_IGNORED) {
		key->base = 0;
		if (p->zero_based == ZERO_BASED_LOSES_OFFSET)
			key->memory = parent->memory;
	}
	return true;
}

static bool deliver(struct qp *to, struct ibv_send_wr *wr, char *wire, uint32_t length)
{
	struct posted_receive *r = next_receive(to);
	// On iWARP that ends the connection at once, and elsewhere when the retries run out.
	if (!rule(r, "a Send finds a receive"))
		return false;
	struct key *mr = reach(to->pd, r->sge.lkey, r->sge.addr, length, 0);
	rule(!mr || !length || length > PROFILE(to->pd->context)->copies_receives || mr->base == (uintptr_t)mr->memory,
	     "a receive has its real address, since the library copies a short message there itself");
	struct ibv_wc wc = {.wr_id = r->id, .byte_len = length};
	if (wr->opcode == IBV_WR_SEND_WITH_INV)
		wc.wc_flags = IBV_WC_WITH_INV, wc.invalidated_rkey = wr->invalidate_rkey;
	if (length > r->sge.length || !move(to, r->sge.lkey, r->sge.addr, wire, length, IBV_ACCESS_LOCAL_WRITE) ||
	    (wc.wc_flags && !invalidate(to, wc.invalidated_rkey, true)))
		wc.status = IBV_WC_LOC_LEN_ERR;
	if (PROFILE(to->pd->context)->hides_invalidation || fault("hides invalidation"))
		wc.wc_flags = wc.invalidated_rkey = 0;
	complete(to, wc, 0);
	return !wc.status;
}

static unsigned transfer(struct qp *qp, struct ibv_send_wr *wr, struct ibv_sge sge, char *wire)
{
	const struct profile *p = PROFILE(qp->pd->context);
	struct qp *peer = qp->peer;
	bool reads = wr->opcode == IBV_WR_RDMA_READ, taken;
	unsigned right = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	if (!peer || peer->state == IBV_QPS_ERR)
		return p->iwarp ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR;
	rule(!qp->must_listen, "on iWARP the side that connected speaks first"); // RFC 5044, 7.1.2
	peer->must_listen = false;
	if (reads && !rule(qp->ord && peer->ird && qp->ord <= peer->ird, "a Read has an ORD, and the peer an IRD that is no smaller"))
		return IBV_WC_REM_ACCESS_ERR;
	if (!reads && wr->send_flags & IBV_SEND_INLINE)
		memcpy(wire, (void *)sge.addr, sge.length);
	else if (!reads && !move(qp, sge.lkey, sge.addr, wire, sge.length, 0))
		return IBV_WC_LOC_PROT_ERR;
	if (reads || wr->opcode == IBV_WR_RDMA_WRITE)
		taken = peer->access & right && move(peer, wr->rkey, wr->remote_addr, wire, sge.length, right);
	else
		taken = deliver(peer, wr, wire, sge.length);
	if (!taken) {
		halt(peer);
		// iWARP has no acknowledgement: what was sent has completed, and a Terminate follows (RFC 5040, 5.5).
		qp->terminated = p->iwarp && !reads;
		return qp->terminated ? 0 : IBV_WC_REM_ACCESS_ERR;
	}
	unsigned sink = IBV_ACCESS_LOCAL_WRITE | (p->sink_needs_remote_write ? IBV_ACCESS_REMOTE_WRITE : 0);
	return !reads || move(qp, sge.lkey, sge.addr, wire, sge.length, sink) ? 0 : IBV_WC_LOC_PROT_ERR;
}

static unsigned execute(struct qp *qp, struct ibv_send_wr *wr)
{
	if (qp->state == IBV_QPS_ERR)
		return IBV_WC_WR_FLUSH_ERR;
	if (wr->opcode == IBV_WR_BIND_MW)
		return bind_window(qp, wr) ? 0 : IBV_WC_LOC_PROT_ERR;
	if (wr->opcode == IBV_WR_LOCAL_INV)
		return invalidate(qp, wr->invalidate_rkey, false) ? 0 : IBV_WC_LOC_PROT_ERR;
	struct ibv_sge sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){0};
	char *wire = malloc(sge.length);
	unsigned status = transfer(qp, wr, sge, wire);
	free(wire);
	return status;
}

// take_entries takes entries that only the polling of a later completion gives back.
bool take_entries(struct qp *qp, int n)
{
	qp->posted += n;
	return rule(qp->state >= IBV_QPS_RTS && qp->posted - qp->freed <= qp->cap.max_send_wr, "the send queue is ready, and has room");
}

void finish(struct qp *qp, uint64_t id, unsigned flags, unsigned status)
{
	if (status || flags & IBV_SEND_SIGNALED)
		complete(qp, (struct ibv_wc){.wr_id = id, .status = status}, qp->posted);
	if (status || qp->terminated)
		halt(qp);
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	*bad = wr;
	FAILS(EIO);
	struct qp *qp = (struct qp *)ibv;
	rule(!qp->building, "ibv_post_send is not called between ibv_wr_start and ibv_wr_complete");
	const struct profile *p = PROFILE(ibv->context);
	if (qp->state == IBV_QPS_ERR && p->refuses_after_error)
		return -EINVAL;
	for (; wr; *bad = wr = wr->next) {
		if (p->lacks & 1u << wr->opcode)
			return note('=', "refused opcode"), p->refusal;
		if (!rule(wr->num_sge <= 1, "the stand-in knows lists of one element") ||
		    !rule(!(wr->send_flags & IBV_SEND_INLINE) || !wr->num_sge || wr->sg_list->length <= qp->cap.max_inline_data, "inline data fits"))
			return EINVAL;
		if (!take_entries(qp, 1))
			return ENOMEM;
		struct ibv_send_wr *next = wr->next;
		bool fenced = next && next->send_flags & IBV_SEND_FENCE &&
			      (!p->fences_only_sends || next->opcode == IBV_WR_SEND || next->opcode == IBV_WR_SEND_WITH_INV);
		if (fault("loses reads") && wr->opcode == IBV_WR_RDMA_READ)
			continue;
		if (fault("late read") && wr->opcode == IBV_WR_RDMA_READ && next && !fenced)
			note('=', "late read"), qp->late = *wr, qp->late_sge = *wr->sg_list, qp->late.sg_list = &qp->late_sge;
		else
			finish(qp, wr->wr_id, wr->send_flags, execute(qp, wr));
	}
	return 0;
}

void finish_late_read(struct qp *qp)
{
	if (qp->late.num_sge)
		finish(qp, qp->late.wr_id, qp->late.send_flags, execute(qp, &qp->late));
	qp->late.num_sge = 0;
}
