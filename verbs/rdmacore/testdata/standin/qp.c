// The stand-in's queue pairs.
#include "standin.h"

struct posted_receive {
	uint64_t id;
	struct ibv_sge sge;
};

enum { QPS = 256 };
static struct qp *qps[QPS];

struct qp *find_qp(uint32_t number) { return qps[number % QPS]; }

struct qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_qp_cap cap)
{
	static uint32_t number;
	while (find_qp(++number))
		;
	struct qp *qp = qps[number % QPS] = make("qp", sizeof *qp);
	qp->ibv.context = pd->context, qp->ibv.qp_num = number, qp->pd = pd, qp->cq = (struct cq *)cq, qp->cap = cap;
	qp->receives = calloc(cap.max_recv_wr, sizeof *qp->receives);
	return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	FAILS(NULL);
	return &new_qp(pd, attr->send_cq, attr->cap)->ibv;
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
	unsigned to = attr->qp_state;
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
	if (!key)
		return false;
	if (key->block)
		return move_blocks(key, addr, wire, length, inbound);
	char *memory = key->memory + (addr - key->base);
	memcpy(inbound ? memory : wire, inbound ? wire : memory, length);
	return true;
}

static bool invalidate(struct qp *qp, uint32_t value, bool remote)
{
	struct key *key = value >> 8 < KEYS ? keys[value >> 8] : NULL;
	if (!key || key->value != value || key->pd != qp->pd || key->kind == MR || !rule(key->valid, "only a valid key is invalidated"))
		return false;
	if (remote && key->kind == MKEY && !(key->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE))
		return false;
	key->valid = false;
	return true;
}

static bool bind_window(struct qp *qp, struct ibv_send_wr *wr)
{
	struct key *key = (struct key *)wr->mw;
	struct key *parent = reach(qp->pd, wr->mw_mr->lkey, wr->mw_addr, wr->mw_length, IBV_ACCESS_MW_BIND);
	if (!rule(parent && !key->valid && !wr->num_sge && !wr->invalidate_rkey && wr->mw->rkey == key->value,
		  "a bind names a free window by its current key, and memory that allows it"))
		return false;
	key->valid = true, key->value = wr->mw_rkey, key->access = wr->mw_access_flags, key->parent = parent, key->bound = qp;
	key->base = wr->mw_addr, key->length = wr->mw_length, key->memory = (char *)wr->mw_addr;
	return true;
}

static bool deliver(struct qp *to, struct ibv_send_wr *wr, char *wire, uint32_t length)
{
	struct posted_receive *r = next_receive(to);
	if (!rule(r, "a Send finds a receive"))
		return false;
	struct ibv_wc wc = {.wr_id = r->id, .byte_len = length};
	if (wr->opcode == IBV_WR_SEND_WITH_INV)
		wc.wc_flags = IBV_WC_WITH_INV, wc.invalidated_rkey = wr->invalidate_rkey;
	if (length > r->sge.length || !move(to, r->sge.lkey, r->sge.addr, wire, length, IBV_ACCESS_LOCAL_WRITE) ||
	    (wc.wc_flags && !invalidate(to, wc.invalidated_rkey, true)))
		wc.status = IBV_WC_LOC_LEN_ERR;
	complete(to, wc, 0);
	return !wc.status;
}

static unsigned transfer(struct qp *qp, struct ibv_send_wr *wr, struct ibv_sge sge, char *wire)
{
	struct qp *peer = qp->peer;
	bool reads = wr->opcode == IBV_WR_RDMA_READ, taken;
	if (!peer || peer->state == IBV_QPS_ERR)
		return IBV_WC_RETRY_EXC_ERR;
	if (!reads && !move(qp, sge.lkey, sge.addr, wire, sge.length, 0))
		return IBV_WC_LOC_PROT_ERR;
	if (reads || wr->opcode == IBV_WR_RDMA_WRITE)
		taken = move(peer, wr->rkey, wr->remote_addr, wire, sge.length, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE);
	else
		taken = deliver(peer, wr, wire, sge.length);
	if (!taken) {
		halt(peer);
		return IBV_WC_REM_ACCESS_ERR;
	}
	return !reads || move(qp, sge.lkey, sge.addr, wire, sge.length, IBV_ACCESS_LOCAL_WRITE) ? 0 : IBV_WC_LOC_PROT_ERR;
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
	if (status)
		halt(qp);
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	*bad = wr;
	FAILS(EIO);
	struct qp *qp = (struct qp *)ibv;
	rule(!qp->building, "ibv_post_send is not called between ibv_wr_start and ibv_wr_complete");
	for (; wr; *bad = wr = wr->next) {
		if (!take_entries(qp, 1))
			return ENOMEM;
		struct ibv_send_wr *next = wr->next;
		if (fault("late read") && wr->opcode == IBV_WR_RDMA_READ && next && !(next->send_flags & IBV_SEND_FENCE))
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
