// The stand-in's signature keys.
#include "standin.h"

static bool devx(struct ibv_context *context) { return rule(((struct context *)context)->devx, "the context was opened for DEVX"); }

bool mlx5dv_is_supported(struct ibv_device *device) { return device_profile(device)->signatures && !fault("other vendor"); }

struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr)
{
	FAILS(NULL);
	struct ibv_context *context = ibv_open_device(device);
	if (context)
		((struct context *)context)->devx = attr->flags & MLX5DV_CONTEXT_FLAGS_DEVX;
	return context;
}

int mlx5dv_query_device(struct ibv_context *context, struct mlx5dv_context *caps)
{
	FAILS(EIO);
	caps->comp_mask &= fault("no offload") ? 0 : MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD;
	if (caps->comp_mask) {
		caps->block_size = MLX5DV_BLOCK_SIZE_CAP_512 | (fault("no 4096") ? 0 : MLX5DV_BLOCK_SIZE_CAP_4096);
		caps->block_prot = MLX5DV_SIG_PROT_CAP_T10DIF, caps->t10dif_bg = MLX5DV_SIG_T10DIF_BG_CAP_CRC;
	}
	return 0;
}

struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *attr)
{
	FAILS(NULL);
	rule(devx(attr->pd->context) && attr->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, "an MKEY is indirect");
	struct key *key = new_key(MKEY, attr->pd);
	key->create_flags = attr->create_flags, key->max_entries = attr->max_entries;
	key->mkey.lkey = key->mkey.rkey = key->value;
	return &key->mkey;
}

int mlx5dv_destroy_mkey(struct mlx5dv_mkey *mkey)
{
	LOCKED;
	free_key((struct key *)mkey);
	return 0;
}

int _mlx5dv_mkey_check(struct mlx5dv_mkey *mkey, struct mlx5dv_mkey_err *error, size_t size)
{
	FAILS(EINVAL);
	struct key *key = (struct key *)mkey;
	rule(!key->valid, "a key is dead before it is checked");
	rule(size == sizeof *error && (key->error_polled || !key->error.err_type), "the CQ is polled before a key is checked");
	*error = key->error;
	if (!fault("sticky error"))
		key->error.err_type = 0;
	return 0;
}

static struct qp *of(struct mlx5dv_qp_ex *dv) { return (struct qp *)((char *)dv - offsetof(struct qp, dv)); }

static void require(struct qp *qp, bool kept, const char *text)
{
	if (!rule(kept, text))
		qp->error = EINVAL;
}

// The lock is held from wr_start to wr_complete, so the setters may change the key at once.
static void wr_start(struct ibv_qp_ex *ex)
{
	lock();
	struct qp *qp = (struct qp *)ex;
	qp->error = 0, qp->configured = NULL, qp->has_layout = false, qp->building = true;
}

static void configure(struct mlx5dv_qp_ex *dv, struct mlx5dv_mkey *mkey, uint8_t setters, struct mlx5dv_mkey_conf_attr *attr)
{
	struct qp *qp = of(dv);
	struct key *key = qp->configured = (struct key *)mkey;
	require(qp, qp->building && qp->ex.wr_flags & IBV_SEND_INLINE, "a configuration follows ibv_wr_start, and is inline");
	require(qp, !key->valid || qp->state == IBV_QPS_ERR, "only a free key is configured");
	require(qp, !key->error.err_type || fault("sticky error"), "a key's error is read before its next use");
	require(qp, mkey->lkey == key->value || key->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG, "a new tag needs UPDATE_TAG");
	qp->setters = setters, qp->entries = 1, qp->wr_id = qp->ex.wr_id, qp->wr_flags = qp->ex.wr_flags;
	key->value = mkey->lkey;
	if (attr->conf_flags & MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR)
		key->block = 0;
}

static struct key *setter(struct qp *qp)
{
	require(qp, qp->setters-- > 0, "no more setters are called than were announced");
	return qp->configured;
}

static void set_access(struct mlx5dv_qp_ex *dv, uint32_t access) { setter(of(dv))->access = access; }

static struct key *set_layout(struct qp *qp, uint32_t lkey, uint64_t addr, uint64_t length)
{
	struct key *key = setter(qp);
	key->parent = reach(qp->pd, lkey, addr, length, IBV_ACCESS_LOCAL_WRITE);
	require(qp, key->parent && !qp->has_layout, "there is one layout, in registered memory");
	key->memory = (char *)addr, key->length = length, key->tuples = NULL, qp->has_layout = true;
	return key;
}

static void set_list(struct mlx5dv_qp_ex *dv, uint16_t n, const struct ibv_sge *sge)
{
	require(of(dv), n == 1, "the stand-in knows lists of one element");
	set_layout(of(dv), sge->lkey, sge->addr, sge->length);
}

static void set_interleaved(struct mlx5dv_qp_ex *dv, uint32_t repeats, uint16_t n, const struct mlx5dv_mr_interleaved *part)
{
	struct qp *qp = of(dv);
	struct key *key = set_layout(qp, part[0].lkey, part[0].addr, repeats * part[0].bytes_count);
	require(qp, n == 2 && part[1].bytes_count == 8 && !part[0].bytes_skip && !part[1].bytes_skip, "the stand-in knows blocks and tuples");
	require(qp, key->max_entries > n, "an interleaved layout needs one more entry for its header");
	require(qp, reach(qp->pd, part[1].lkey, part[1].addr, repeats * 8, IBV_ACCESS_LOCAL_WRITE), "tuples are in registered memory");
	key->tuples = (char *)part[1].addr;
}

static void set_signature(struct mlx5dv_qp_ex *dv, const struct mlx5dv_sig_block_attr *attr)
{
	struct qp *qp = of(dv);
	struct key *key = setter(qp);
	const struct mlx5dv_sig_t10dif *dif = attr->wire->dif;
	require(qp, key->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE, "a signature needs BLOCK_SIGNATURE");
	require(qp, qp->cap.max_inline_data >= 128, "the layout and the signature fit inline");
	require(qp, attr->wire->sig_type == MLX5DV_SIG_TYPE_T10DIF && dif->bg_type == MLX5DV_SIG_T10DIF_CRC && !dif->bg, "the guard is T10's CRC");
	require(qp, !attr->mem || (attr->flags & MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK && attr->copy_mask == 0xff), "the stand-in passes whole tuples");
	key->block = attr->wire->block_size == MLX5DV_BLOCK_SIZE_512 ? 512 : 4096;
	key->in_memory = attr->mem, key->dif = *dif, key->check_mask = attr->check_mask;
	qp->entries += 1 + key->in_memory;
	note('=', "signature");
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	__attribute__((cleanup(unlock))) int locked = 0; // by wr_start
	struct qp *qp = (struct qp *)ex;
	struct key *key = qp->configured;
	qp->building = false;
	require(qp, !qp->setters && qp->has_layout, "all setters that were announced are called");
	require(qp, (key->block && key->in_memory) == (key->tuples != NULL), "memory has tuples if its domain has a signature");
	if (qp->error || fault("ibv_wr_complete") || !take_entries(qp, qp->entries))
		return EINVAL;
	if (key->block)
		key->length += key->length / key->block * 8;
	key->valid = true;
	finish(qp, qp->wr_id, qp->wr_flags, qp->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR : 0);
	return 0;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct mlx5dv_qp_init_attr *dv)
{
	FAILS(NULL);
	rule(devx(context) && attr->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS), "the QP is an extended one");
	rule(dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS && dv->send_ops_flags & MLX5DV_QP_EX_WITH_MKEY_CONFIGURE, "the QP can configure keys");
	rule(dv->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS && dv->create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
	     "scatter to CQE is off");
	struct qp *qp = new_qp(attr->pd, attr->send_cq, &attr->cap);
	if (!qp)
		return NULL;
	qp->ex.wr_start = wr_start, qp->ex.wr_complete = wr_complete;
	qp->dv = (struct mlx5dv_qp_ex){
		.wr_mkey_configure = configure, .wr_set_mkey_access_flags = set_access, .wr_set_mkey_layout_list = set_list,
		.wr_set_mkey_layout_interleaved = set_interleaved, .wr_set_mkey_sig_block = set_signature,
	};
	return &qp->ibv;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }
struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *ex) { return &((struct qp *)ex)->dv; }

static uint16_t guard(const uint8_t *block, uint32_t size)
{
	static uint16_t table[256];
	for (int byte = 255; !table[1]; byte--) {
		uint16_t crc = byte << 8;
		for (int bit = 0; bit < 8; bit++)
			crc = crc << 1 ^ (crc >> 15) * 0x8bb7;
		table[byte] = crc;
	}
	uint16_t crc = fault("wrong guard");
	for (uint32_t i = 0; i < size; i++)
		crc = crc << 8 ^ table[crc >> 8 ^ block[i]];
	return crc;
}

static void make_tuple(struct key *key, uint64_t index, const char *block, uint8_t tuple[8])
{
	uint32_t ref = key->dif.ref_tag + (key->dif.flags & MLX5DV_SIG_T10DIF_FLAG_REF_REMAP ? index : 0);
	uint64_t packed = (uint64_t)guard((const uint8_t *)block, key->block) << 48 | (uint64_t)key->dif.app_tag << 32 | ref;
	for (int i = 0; i < 8; i++)
		tuple[i] = packed >> (56 - 8 * i);
}

static void check_tuple(struct key *key, uint64_t index, const uint8_t got[8], const uint8_t want[8])
{
	static const unsigned field[] = {MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD, MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG,
					 MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG, MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG};
	int ones = key->dif.flags & MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE ? 2 : key->dif.flags & MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE ? 6 : 0;
	uint8_t mask = fault("blind") ? 0 : fault("blind to ref tags") ? key->check_mask & 0xf0 : key->check_mask;
	if (ones && !memcmp(got + 2, "\xff\xff\xff\xff\xff\xff", ones) && !fault("no escape"))
		return;
	for (int i = 0; i < 8 && !key->error.err_type; i++)
		if (mask & 0x80 >> i && got[i] != want[i])
			key->error = (struct mlx5dv_mkey_err){.err_type = field[i / 2], .offset = index * (key->block + 8)};
}

// A bad tuple does not fail the transfer. It is kept on the key.
bool move_blocks(struct key *key, uint64_t offset, char *wire, uint64_t length, bool inbound)
{
	uint32_t size = key->block, stride = size + 8;
	if (!rule(offset % stride == 0 && length % stride == 0, "the stand-in moves whole blocks"))
		return false;
	for (uint64_t index = offset / stride; length; index++, wire += stride, length -= stride) {
		char *block = key->memory + index * size;
		uint8_t want[8], *sent = (uint8_t *)wire + size, *stored = key->tuples ? (uint8_t *)key->tuples + index * 8 : want;
		memcpy(inbound ? block : wire, inbound ? wire : block, size);
		make_tuple(key, index, block, want);
		if (!inbound)
			memcpy(sent, stored, 8);
		check_tuple(key, index, sent, want);
		memcpy(stored, sent, 8);
	}
	return true;
}
